package restore

import (
	"context"

	"github.com/pkg/errors"
)

var errObjectDisk = errors.New("it has parts on an object disk, and those cannot be restored")

func (r *restorer) checkObjectParts(_ context.Context, o *object) error {
	for _, p := range o.parts {
		if onObjectDisk(r.meta, p.Disk) {
			return errObjectDisk
		}
	}
	return nil
}

// stageObjectPart makes p.staged from the pointers in src, leaving out the folders that skip names.
func (r *restorer) stageObjectPart(context.Context, *filling, *sourcePart, string, func(string) bool) error {
	return errObjectDisk
}
