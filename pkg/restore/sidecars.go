package restore

import (
	"context"

	"github.com/pkg/errors"
)

var errSidecars = errors.New("the backup holds files of it that are not parts, and those cannot be restored")

func (r *restorer) checkSidecars(o *object) error {
	if len(o.doc.Sidecars) > 0 {
		return errSidecars
	}
	return nil
}

func (r *restorer) fillFromSidecars(context.Context, *filling) error { return errSidecars }
