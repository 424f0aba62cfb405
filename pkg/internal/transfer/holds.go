package transfer

import (
	"context"
	"io"
	"time"

	"clickhouse-backup/pkg/storage"
)

// Object describes the object at key whose content has the checksum c.
func (c Checksum) Object(key string, modified time.Time) storage.Object {
	return storage.Object{Key: key, Size: c.Size, Modified: modified, CRC32C: c.CRC32C, HasCRC32C: true}
}

// Holds reports whether key is known to have the content that sum describes.
// It settles whether a write took effect when the store's answer was lost.
func Holds(ctx context.Context, store storage.Store, key string, sum Checksum) bool {
	object, err := store.Stat(ctx, key)
	if err != nil || object.Size != sum.Size {
		return false
	}
	if object.HasCRC32C {
		return object.CRC32C == sum.CRC32C
	}
	r, err := store.Get(ctx, key, 0, object.Size)
	if err != nil {
		return false
	}
	defer r.Close()
	var stored Checksum
	_, err = io.Copy(&stored, r)
	return err == nil && stored == sum
}
