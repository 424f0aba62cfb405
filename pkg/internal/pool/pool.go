// Package pool runs work concurrently within a bound.
package pool

import (
	"context"
	"sync"
	"sync/atomic"
)

// Each calls fn for every item, in order of starting, from at most workers
// goroutines. The first error cancels the rest and is returned.
func Each[T any](ctx context.Context, workers int, items []T, fn func(context.Context, T) error) error {
	group, ctx := newGroup(ctx)
	var next atomic.Int64
	for range min(max(workers, 1), len(items)) {
		group.Go(func() error {
			for i := next.Add(1) - 1; i < int64(len(items)); i = next.Add(1) - 1 {
				if ctx.Err() != nil {
					return context.Cause(ctx)
				}
				if err := fn(ctx, items[i]); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return group.Wait()
}

// Map is Each for work that has a result. Results are in the order of items.
func Map[T, R any](ctx context.Context, workers int, items []T, fn func(context.Context, T) (R, error)) ([]R, error) {
	indexes := make([]int, len(items))
	for i := range indexes {
		indexes[i] = i
	}
	results := make([]R, len(items))
	err := Each(ctx, workers, indexes, func(ctx context.Context, i int) (err error) {
		results[i], err = fn(ctx, items[i])
		return err
	})
	return results, err
}

// Slots bounds the requests in flight across all parts and tables.
type Slots struct {
	taken chan struct{}
	turn  sync.Mutex
}

// NewSlots returns n slots, or one if n is not positive.
func NewSlots(n int) *Slots { return &Slots{taken: make(chan struct{}, max(n, 1))} }

// Size is the number of slots.
func (s *Slots) Size() int { return cap(s.taken) }

// Run calls fn for 0 to n-1, each in a slot, and returns the first error.
// Callers take turns at handing out their work, so that a part with thousands of
// files is finished before the next begins, and few parts are held in memory.
// fn must not call Run.
func (s *Slots) Run(ctx context.Context, n int, fn func(ctx context.Context, i int) error) error {
	if n == 1 {
		if err := s.take(ctx); err != nil {
			return err
		}
		defer s.release()
		return fn(ctx, 0)
	}
	group, ctx := newGroup(ctx)
	s.turn.Lock()
	for i := range n {
		if err := s.take(ctx); err != nil {
			group.Go(func() error { return err })
			break
		}
		group.Go(func() error {
			defer s.release()
			return fn(ctx, i)
		})
	}
	s.turn.Unlock()
	return group.Wait()
}

func (s *Slots) take(ctx context.Context) error {
	if ctx.Err() == nil {
		select {
		case s.taken <- struct{}{}:
			return nil
		case <-ctx.Done():
		}
	}
	return context.Cause(ctx)
}

func (s *Slots) release() { <-s.taken }
