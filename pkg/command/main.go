// Package command is the command line: it turns arguments into the options of one operation, runs it, and maps the
// outcome to an exit code. Results go to standard output and everything else to standard error. An argument that it
// does not understand is an error, never passed over.
package command

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/pkg/errors"
	"github.com/rs/zerolog"
	"github.com/rs/zerolog/log"

	"clickhouse-backup/pkg/config"
	"clickhouse-backup/pkg/internal/console"
	"clickhouse-backup/pkg/internal/process"
	"clickhouse-backup/pkg/metadata"
	"clickhouse-backup/pkg/progress"
)

// Exit codes.
const (
	exitSuccess = 0
	exitFailure = 1
	exitPartial = 3
)

// stopGrace is how long a cancelled command may clean up. Every command survives being cut short after that.
const stopGrace = 4500 * time.Millisecond

// Main runs the command line args, which exclude the program's name, and returns the exit code. It takes over the
// process's logger, signals, priority and memory limit, so call it once.
func Main(args []string) int {
	screen := console.New(os.Stderr)
	defer screen.Clear()
	log.Logger = zerolog.New(screen).With().Caller().Logger()
	zerolog.SetGlobalLevel(zerolog.InfoLevel)

	var daemon atomic.Bool
	s := session{stdout: os.Stdout, configPath: os.Getenv("CLICKHOUSE_BACKUP_CONFIG")}
	s.around = func(ctx context.Context, c *call, run func(context.Context) error) error {
		daemon.Store(c.command.daemon)
		if c.config != nil {
			adoptConfig(c.config)
		}
		if c.command.daemon {
			return run(progress.Observe(ctx, console.LogProgress))
		}
		return c.withCallback(run)(progress.Observe(ctx, screen.Bar))
	}
	return report(runUntilSignal(func(ctx context.Context) error { return s.run(ctx, args) }, &daemon))
}

// adoptConfig applies the settings that concern the whole process.
func adoptConfig(cfg *config.Config) {
	setLogLevel(cfg)
	for _, warning := range cfg.Warnings() {
		log.Warn().Msg(warning)
	}
	process.LimitMemory()
	if err := process.SetNice(cfg.General.CPUNicePriority); err != nil {
		log.Warn().Err(err).Msg("general.cpu_nice_priority was not applied")
	}
	if err := process.SetIOClass(cfg.General.IONicePriority); err != nil {
		log.Warn().Err(err).Msg("general.io_nice_priority was not applied")
	}
}

func setLogLevel(cfg *config.Config) {
	zerolog.SetGlobalLevel(map[string]zerolog.Level{
		"debug": zerolog.DebugLevel, "info": zerolog.InfoLevel, "warning": zerolog.WarnLevel, "error": zerolog.ErrorLevel,
	}[cfg.General.LogLevel])
}

// runUntilSignal cancels run on SIGINT or SIGTERM. It stops waiting for run at a second signal, or after stopGrace
// unless run is a daemon, which has a limit of its own.
func runUntilSignal(run func(context.Context) error, daemon *atomic.Bool) error {
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	defer signal.Stop(signals)
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	done := make(chan error, 1)
	go func() { done <- run(ctx) }()

	var stopped error
	select {
	case err := <-done:
		return err
	case received := <-signals:
		stopped = errors.Errorf("stopped by a signal (%s); run the command again to finish", received)
	}
	cancel()
	var deadline <-chan time.Time
	if !daemon.Load() {
		deadline = time.After(stopGrace)
	}
	select {
	case err := <-done:
		if !errors.Is(err, context.Canceled) {
			return err
		}
	case <-signals:
	case <-deadline:
	}
	return stopped
}

// report logs the outcome as one line and returns its exit code.
func report(err error) int {
	if err == nil {
		return exitSuccess
	}
	log.Debug().Msg(fmt.Sprintf("%+v", err))
	log.WithLevel(zerolog.FatalLevel).Err(err).Send()
	if partial := new(metadata.PartialError); errors.As(err, &partial) {
		return exitPartial
	}
	return exitFailure
}
