package command

import (
	"context"
	"io"
	"os"
	"os/signal"
	"slices"
	"syscall"

	"github.com/pkg/errors"
	"github.com/rs/zerolog/log"
	"github.com/urfave/cli/v2"

	"clickhouse-backup/pkg/config"
	"clickhouse-backup/pkg/internal/server"
	"clickhouse-backup/pkg/internal/watch"
)

func serverCommand() *command {
	var watching, deleteSource, verify bool
	passedOn := slices.Concat(timetableFlags(new(timetableOptions)), extrasFlags("backup", new(bool), new(bool), new(bool)))
	return &command{
		name: "server", summary: "Serve the REST API", daemon: true,
		details: "SIGHUP reloads the configuration. The flags other than --watch shape that watch.",
		flags: slices.Concat(
			[]cli.Flag{boolFlag(&watching, "watch", "Also run watch, for all tables")},
			passedOn,
			[]cli.Flag{
				boolFlag(&deleteSource, "watch-delete-source watch-delete-local", "Delete local files as soon as they are uploaded"),
				boolFlag(&verify, "watch-verify", "Verify each backup after its upload"),
			},
		),
		run: func(ctx context.Context, c *call) error {
			line := append([]string{"watch"}, c.givenFlags(passedOn)...)
			if deleteSource {
				line = append(line, "--delete-source")
			}
			if verify {
				line = append(line, "--verify")
			}
			if watching {
				return serve(ctx, c, line)
			} else if len(line) > 1 {
				return errors.Errorf("%s shapes a watch: add --watch, or leave it out", c.givenFlags(c.command.flags[1:])[0])
			}
			return serve(ctx, c, nil)
		},
	}
}

func serve(ctx context.Context, c *call, watchLine []string) error {
	reload := make(chan os.Signal, 1)
	signal.Notify(reload, syscall.SIGHUP)
	defer signal.Stop(reload)
	return server.Run(ctx, server.Options{
		Config: c.reloadConfig, Parse: c.parseRequest, Watch: watchLine, Reload: reload, Stdout: c.stdout,
		Adopt: func(cfg *config.Config) {
			setLogLevel(cfg)
			for _, warning := range cfg.Warnings() {
				log.Warn().Msg(warning)
			}
		},
	})
}

// reloadConfig reads the call's configuration again, as it is now.
func (c *call) reloadConfig() (*config.Config, error) { return config.Load(c.configPath, c.overrides) }

// inner returns a session for the command lines that a daemon runs on its own configuration.
func (c *call) inner(stdout io.Writer) session {
	return session{stdout: stdout, configPath: c.configPath, overrides: c.overrides}
}

// parseRequest reads a command line for the server, and runs nothing.
func (c *call) parseRequest(line []string) (*server.Command, error) {
	var parsed *call
	parser := c.inner(io.Discard)
	parser.admit = func(c *call) error {
		parsed = c
		return errors.New("parsed")
	}
	if err := parser.run(context.Background(), line); parsed == nil {
		return nil, err
	}
	cmd := &server.Command{
		Name: parsed.command.name, Backup: parsed.arg(0), ConfigFile: parsed.configFlag, Overrides: parsed.envFlags,
		DryRun: parsed.planOutput() != nil, Verifies: parsed.flags.Bool("verify") || parsed.command.name == "verify",
		Run: func(ctx context.Context, stdout io.Writer, track watch.Tracker) error {
			s := c.inner(stdout)
			s.around = func(ctx context.Context, c *call, run func(context.Context) error) error {
				c.track = track
				return run(ctx)
			}
			return s.run(ctx, line)
		},
	}
	if cmd.Name == "delete" || cmd.Name == "verify" {
		if _, _, err := parsed.placeAndName(); err != nil {
			return nil, err
		}
		cmd.Location, cmd.Backup = parsed.arg(0), parsed.arg(1)
	}
	return cmd, nil
}
