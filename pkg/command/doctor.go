package command

import (
	"cmp"
	"context"
	"encoding/json"

	"github.com/pkg/errors"
	"github.com/urfave/cli/v2"

	"clickhouse-backup/pkg/internal/doctor"
)

func doctorCommand() *command {
	format := "text"
	return &command{
		name: "doctor", summary: "Check the connection, the disks and the remote storage",
		details: "Each failure comes with what to change. It writes, and removes, one small file in each place.",
		flags:   []cli.Flag{stringFlag(&format, "format f", "Print the report as `FORMAT`: text or json")},
		run: func(ctx context.Context, c *call) error {
			if format != "text" && format != "json" {
				return errors.Errorf("--format must be text or json, not %q", format)
			}
			report := doctor.Run(ctx, c.config)
			if format == "json" {
				return cmp.Or(errors.WithStack(json.NewEncoder(c.stdout).Encode(report)), report.Err())
			}
			return cmp.Or(c.print(report.String()), report.Err())
		},
	}
}
