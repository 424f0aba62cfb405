// Package storagetest holds what tests need around a storage.Store: the
// conformance suite that every store must pass, and a store in memory whose
// faults a test can script.
package storagetest

import (
	"bytes"
	"context"
	"hash/crc32"
	"io"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/pkg/errors"

	"clickhouse-backup/pkg/storage"
)

// Op names a method of the store.
type Op string

// The operations that Memory records and can fail. Delete counts once for each key.
const (
	Put    Op = "put"
	Get    Op = "get"
	Stat   Op = "stat"
	Walk   Op = "walk"
	Delete Op = "delete"
	Copy   Op = "copy"
)

// Memory is a storage.Store and storage.Copier in memory. It never retries, so
// a scripted fault reaches the caller as it is.
type Memory struct {
	mu      sync.Mutex
	objects map[string]memoryObject
	calls   map[Op][]string
	hook    func(op Op, key string) error
}

type memoryObject struct {
	data     []byte
	modified time.Time
}

// NewMemory returns an empty store.
func NewMemory() *Memory {
	return &Memory{objects: map[string]memoryObject{}, calls: map[Op][]string{}}
}

// Before makes hook run ahead of every operation, possibly on several goroutines
// at once. Its error fails the operation. It replaces the earlier script; nil
// mends the store.
func (m *Memory) Before(hook func(op Op, key string) error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.hook = hook
}

// Fail scripts err for every op on a key that contains substring.
func (m *Memory) Fail(op Op, substring string, err error) {
	m.Before(func(called Op, key string) error {
		if called == op && strings.Contains(key, substring) {
			return err
		}
		return nil
	})
}

// Calls returns the keys or prefixes that op has been called with, in order.
func (m *Memory) Calls(op Op) []string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Clone(m.calls[op])
}

// Keys returns all keys in order.
func (m *Memory) Keys() []string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Sorted(maps.Keys(m.objects))
}

// Data returns a copy of an object's content, or nil if it is absent.
func (m *Memory) Data(key string) []byte {
	object, _ := m.find(key)
	return bytes.Clone(object.data)
}

// Set stores an object behind the back of the script and the record of calls.
func (m *Memory) Set(key string, data []byte) {
	_, _ = m.store(key, data, false) // only ifAbsent can fail
}

func (m *Memory) begin(ctx context.Context, op Op, key string) error {
	m.mu.Lock()
	m.calls[op] = append(m.calls[op], key)
	hook := m.hook
	m.mu.Unlock()
	if hook != nil {
		if err := hook(op, key); err != nil {
			return err
		}
	}
	return ctx.Err()
}

func (m *Memory) find(key string) (memoryObject, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	object, ok := m.objects[key]
	if !ok {
		return object, errors.WithMessage(storage.ErrNotFound, key)
	}
	return object, nil
}

func (m *Memory) store(key string, data []byte, ifAbsent bool) (storage.Object, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if _, taken := m.objects[key]; taken && ifAbsent {
		return storage.Object{}, errors.WithMessage(storage.ErrExists, key)
	}
	m.objects[key] = memoryObject{append([]byte{}, data...), time.Now()}
	return m.objects[key].describe(key), nil
}

func (o memoryObject) describe(key string) storage.Object {
	return storage.Object{Key: key, Size: int64(len(o.data)), Modified: o.modified, CRC32C: checksum(o.data), HasCRC32C: true}
}

func checksum(data []byte) uint32 {
	return crc32.Checksum(data, crc32.MakeTable(crc32.Castagnoli))
}

// Put implements storage.Store.
func (m *Memory) Put(ctx context.Context, key string, src storage.Source) (storage.Object, error) {
	if err := m.begin(ctx, Put, key); err != nil {
		return storage.Object{}, err
	}
	var content bytes.Buffer
	if err := src.Write(&content); err != nil {
		return storage.Object{}, err
	}
	if err := ctx.Err(); err != nil {
		return storage.Object{}, err
	}
	return m.store(key, content.Bytes(), src.IfAbsent)
}

// Get implements storage.Store.
func (m *Memory) Get(ctx context.Context, key string, offset, length int64) (io.ReadCloser, error) {
	if err := m.begin(ctx, Get, key); err != nil {
		return nil, err
	}
	object, err := m.find(key)
	if err != nil {
		return nil, err
	}
	data := object.data[min(offset, int64(len(object.data))):]
	if length >= 0 {
		data = data[:min(length, int64(len(data)))]
	}
	return io.NopCloser(bytes.NewReader(data)), nil
}

// Stat implements storage.Store.
func (m *Memory) Stat(ctx context.Context, key string) (storage.Object, error) {
	if err := m.begin(ctx, Stat, key); err != nil {
		return storage.Object{}, err
	}
	object, err := m.find(key)
	if err != nil {
		return storage.Object{}, err
	}
	return object.describe(key), nil
}

// Walk implements storage.Store. It lists in random order, as the contract allows.
func (m *Memory) Walk(ctx context.Context, prefix string, recursive bool, fn func(storage.Object) error) error {
	if err := m.begin(ctx, Walk, prefix); err != nil {
		return err
	}
	found := map[string]storage.Object{}
	m.mu.Lock()
	for key, object := range m.objects {
		rest, under := strings.CutPrefix(key, prefix)
		if folder, _, nested := strings.Cut(rest, "/"); under && nested && !recursive {
			found[prefix+folder+"/"] = storage.Object{Key: prefix + folder + "/"}
		} else if under {
			found[key] = storage.Object{Key: key, Size: int64(len(object.data)), Modified: object.modified}
		}
	}
	m.mu.Unlock()
	for _, object := range found {
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := fn(object); err != nil {
			return err
		}
	}
	return nil
}

// Delete implements storage.Store.
func (m *Memory) Delete(ctx context.Context, keys ...string) error {
	for _, key := range keys {
		if err := m.begin(ctx, Delete, key); err != nil {
			return err
		}
		m.mu.Lock()
		delete(m.objects, key)
		m.mu.Unlock()
	}
	return nil
}

// Copy implements storage.Copier between stores in memory.
func (m *Memory) Copy(ctx context.Context, key string, from storage.Store, fromKey string, size int64) (storage.Object, error) {
	if err := m.begin(ctx, Copy, key); err != nil {
		return storage.Object{}, err
	}
	source, ok := storage.As[*Memory](from)
	if !ok {
		return storage.Object{}, storage.ErrUnsupported
	}
	object, err := source.find(fromKey)
	if err != nil {
		return storage.Object{}, err
	}
	if int64(len(object.data)) != size {
		return storage.Object{}, errors.Errorf("%s has %d bytes, not %d", fromKey, len(object.data), size)
	}
	return m.store(key, object.data, false)
}

// Close implements storage.Store. The store stays usable.
func (m *Memory) Close() error { return nil }
