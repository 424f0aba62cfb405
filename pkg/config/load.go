package config

import (
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"reflect"
	"strings"

	"github.com/pkg/errors"

	"clickhouse-backup/pkg/internal/suggest"
)

// Load reads the file at path (DefaultPath when empty), applies the environment and then overrides, each written as
// NAME=VALUE, and validates the result. A missing file is no error, since containers often have variables only.
// Load changes nothing in the process, so it may run concurrently.
func Load(path string, overrides []string) (*Config, error) {
	if path == "" {
		path = DefaultPath
	}
	c := Default()
	text, err := readText(path)
	if err == nil {
		err = c.applyYAML(text)
	}
	switch {
	case errors.Is(err, fs.ErrNotExist):
		if path != DefaultPath {
			c.warnf("config file %s does not exist; using defaults and the environment", path)
		}
	case err != nil:
		return nil, errors.WithMessagef(err, "config file %s", path)
	}
	if err := c.applyEnvironment(overrides); err != nil {
		return nil, err
	}
	c.normalize()
	if err := c.validate(); err != nil {
		return nil, errors.WithMessage(err, "invalid configuration")
	}
	return c, nil
}

// Warnings returns what Load found odd but not wrong, such as keys that have no effect.
func (c *Config) Warnings() []string { return c.warnings }

func (c *Config) warnf(format string, args ...any) {
	c.warnings = append(c.warnings, fmt.Sprintf(format, args...))
}

// Masked returns a copy in which passwords and keys are replaced by a fixed text.
func (c *Config) Masked() *Config {
	masked := *c
	for _, k := range masked.keys() {
		if k.value.Kind() != reflect.String || k.value.IsZero() {
			continue
		}
		if k.secret {
			k.value.SetString("[MASKED]")
		} else if address, err := url.Parse(k.value.String()); err == nil && address.User != nil {
			k.value.SetString(address.Redacted())
		}
	}
	return &masked
}

func (c *Config) applyEnvironment(overrides []string) error {
	if c.General.DisableEnvironmentOverride {
		if len(overrides) > 0 {
			c.warnf("--env has no effect, because the config file sets general.disable_environment_override")
		}
		return nil
	}
	given := c.parseOverrides(overrides)
	for _, k := range c.keys() {
		text, found := given[k.env]
		if !found {
			text, found = os.LookupEnv(k.env)
		}
		if !found || k.env == "" {
			continue
		}
		// Kubernetes sets CLICKHOUSE_PORT=tcp://... in every pod beside a Service named clickhouse.
		if strings.HasSuffix(k.env, "_PORT") && strings.HasPrefix(text, "tcp://") {
			c.warnf("%s holds the address of a Kubernetes Service, not a port, and is ignored", k.env)
			continue
		}
		if err := k.set(text); err != nil {
			return errors.Errorf("variable %s %v", k.env, err)
		}
	}
	for _, old := range retiredKeys {
		if _, found := os.LookupEnv(old.env); found {
			c.warnf("variable %s has no effect: %s", old.env, old.advice)
		}
	}
	return nil
}

// parseOverrides reads NAME=VALUE items, of which the last wins. A bare NAME means true.
func (c *Config) parseOverrides(overrides []string) map[string]string {
	var known []string
	for _, k := range c.keys() {
		known = append(known, k.env)
	}
	given := map[string]string{}
	for _, item := range overrides {
		name, value, hasValue := strings.Cut(item, "=")
		nearest := suggest.Nearest(name, known)
		if !hasValue {
			value = "true"
		}
		switch {
		case nearest != "" && nearest == name:
			given[name] = value
		case !hasValue || !harmless.MatchString(name):
			c.warnf("an --env value is not of the form NAME=VALUE and has no effect")
		case nearest != "":
			c.warnf("--env %s names no setting and has no effect; did you mean %s?", name, nearest)
		default:
			c.warnf("--env %s names no setting and has no effect", name)
		}
	}
	return given
}
