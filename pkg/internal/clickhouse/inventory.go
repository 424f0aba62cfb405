package clickhouse

import (
	"context"

	"github.com/pkg/errors"
)

// PartSummary describes an active part for a listing.
type PartSummary struct {
	Database  string `ch:"database"`
	Table     string `ch:"table"`
	Name      string `ch:"name"`
	Partition string `ch:"partition"`
	Disk      string `ch:"disk"`
	Bytes     uint64 `ch:"size"`
}

// PartSummaries returns the active parts of all tables, by name.
func (c *Client) PartSummaries(ctx context.Context) ([]PartSummary, error) {
	columns, err := c.systemColumns(ctx, "parts")
	if err != nil {
		return nil, err
	}
	parts, err := query[PartSummary](ctx, c, "SELECT database, table, name, partition, toUInt64(bytes_on_disk) AS size, "+
		columnOr(columns, "disk_name", "disk_name", "'default'")+" AS disk FROM system.parts WHERE active ORDER BY name")
	return parts, errors.WithMessage(err, "read system.parts")
}
