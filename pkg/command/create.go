package command

import (
	"context"
	"slices"

	"github.com/urfave/cli/v2"

	"clickhouse-backup/pkg/backup"
)

func createCommand() *command {
	var opts backup.CreateOptions
	return &command{
		name: "create", usage: "[NAME]", maxArgs: 1, summary: "Make a local backup",
		details: "Parts are hard-linked, so a new backup takes almost no space. The default name is the local time.",
		flags:   createFlags(&opts),
		run: func(ctx context.Context, c *call) error {
			opts.Name, opts.DryRun = c.arg(0), c.planOutput()
			_, err := backup.Create(ctx, c.config, opts)
			return err
		},
	}
}

func createFlags(opts *backup.CreateOptions) []cli.Flag {
	return slices.Concat(
		[]cli.Flag{
			tablesFlag(&opts.Tables),
			partitionsFlag(&opts.Partitions),
			stringFlag(&opts.DiffFromRemote, "diff-from-remote", "Leave out the parts that the remote backup `NAME` already has"),
			boolFlag(&opts.Schema, "schema s", "Save definitions and no data"),
		},
		extrasFlags("backup", &opts.RBAC, &opts.Configs, &opts.NamedCollections),
		onlyExtrasFlags(false, &opts.RBACOnly, &opts.ConfigsOnly, &opts.NamedCollectionsOnly),
		[]cli.Flag{
			skipColumnCheckFlag(&opts.SkipCheckPartsColumns),
			skipProjectionsFlag(&opts.SkipProjections),
			resumeFlag(&opts.Resume),
			dryRunFlag(),
		},
	)
}
