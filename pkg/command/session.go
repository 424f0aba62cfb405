package command

import (
	"cmp"
	"context"
	"io"
	"slices"

	"github.com/pkg/errors"
	"github.com/urfave/cli/v2"

	"clickhouse-backup/pkg/config"
	"clickhouse-backup/pkg/internal/places"
	"clickhouse-backup/pkg/internal/watch"
)

const program = "clickhouse-backup"

// command declares one command. Its flags write into variables that its run function reads, so a command value
// serves one run.
type command struct {
	name string
	// usage shows the arguments, and maxArgs bounds their number.
	usage   string
	maxArgs int
	// summary is one line. details, if any, follows it in the command's help.
	summary, details string
	flags            []cli.Flag
	// configless commands work even when the configuration does not load.
	configless bool
	// daemon commands run until they are stopped.
	daemon bool
	run    func(context.Context, *call) error
}

// session runs command lines. It changes nothing in the process, and may run any number of lines at once.
type session struct {
	stdout io.Writer
	// configPath applies when a line has no --config, and overrides apply before a line's own --env.
	configPath string
	overrides  []string
	// admit, if set, may refuse a parsed line before its configuration is read.
	admit func(*call) error
	// around, if set, wraps the running of a command once its configuration is loaded.
	around func(ctx context.Context, c *call, run func(context.Context) error) error
}

// call is one parsed command line.
type call struct {
	command *command
	// line is the command line as given, and args are those of its words that are not flags.
	line, args []string
	flags      *cli.Context
	// configFlag and envFlags are the line's own --config and --env.
	configFlag string
	envFlags   []string
	// configPath and overrides are what config was loaded from, the session's share included.
	configPath string
	overrides  []string
	config     *config.Config
	stdout     io.Writer
	// track is set when a server runs the line, and reports the steps of a watch.
	track watch.Tracker
}

// arg returns the nth argument, or "" if there are fewer.
func (c *call) arg(n int) string {
	if n < len(c.args) {
		return c.args[n]
	}
	return ""
}

// placeAndName reads the arguments "local|remote NAME".
func (c *call) placeAndName() (remote bool, name string, err error) {
	if place := c.arg(0); (place != "local" && place != "remote") || c.arg(1) == "" {
		return false, "", errors.Errorf("%s needs a place and a backup's name; usage: %s", c.command.name, c.command.synopsis())
	}
	return c.arg(0) == "remote", c.arg(1), nil
}

// planOutput returns where a dry run prints its plan, or nil for a real run.
func (c *call) planOutput() io.Writer {
	if c.flags.Bool(dryRunName) {
		return c.stdout
	}
	return nil
}

// withPlaces gives a command the server and the stores, each opened on first use.
func withPlaces(run func(context.Context, *call, *places.Places) error) func(context.Context, *call) error {
	return func(ctx context.Context, c *call) error {
		p := places.New(c.config)
		defer p.Close()
		return run(ctx, c, p)
	}
}

// run runs one command line, given without the program's name.
func (s session) run(ctx context.Context, line []string) error {
	all := commands()
	ordered, err := reorder(all, line)
	if err != nil {
		return err
	}
	app := newApp(all, func(cmd *command, flags *cli.Context) error {
		return s.execute(flags.Context, &call{
			command: cmd, line: line, args: flags.Args().Slice(), flags: flags, stdout: s.stdout,
			configFlag: flags.String(configName), envFlags: flags.StringSlice(envName),
		})
	})
	app.Writer = s.stdout
	return app.RunContext(ctx, append([]string{program}, ordered...))
}

func (s session) execute(ctx context.Context, c *call) error {
	if cmd := c.command; len(c.args) > cmd.maxArgs {
		return errors.Errorf("unexpected argument %q; usage: %s", c.args[cmd.maxArgs], cmd.synopsis())
	}
	if s.admit != nil {
		if err := s.admit(c); err != nil {
			return err
		}
	}
	c.configPath, c.overrides = cmp.Or(c.configFlag, s.configPath), slices.Concat(s.overrides, c.envFlags)
	if !c.command.configless {
		var err error
		if c.config, err = config.Load(c.configPath, c.overrides); err != nil {
			return err
		}
	}
	run := func(ctx context.Context) error { return c.command.run(ctx, c) }
	if s.around != nil {
		return s.around(ctx, c, run)
	}
	return run(ctx)
}

// newApp leaves out the library's own help and version handling, which lives in package variables that concurrent
// runs would share.
func newApp(all []*command, execute func(*command, *cli.Context) error) *cli.App {
	app := &cli.App{
		Name: program, HideHelp: true, HideVersion: true, DisableSliceFlagSeparator: true,
		ErrWriter: io.Discard, ExitErrHandler: func(*cli.Context, error) {},
	}
	for _, cmd := range all {
		app.Commands = append(app.Commands, &cli.Command{
			Name: cmd.name, HideHelp: true, Flags: slices.Concat(cmd.flags, commonFlags()),
			Action:       func(flags *cli.Context) error { return execute(cmd, flags) },
			OnUsageError: func(_ *cli.Context, err error, _ bool) error { return errors.WithMessage(err, cmd.name) },
		})
	}
	return app
}
