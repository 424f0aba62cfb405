package e2e

import (
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"clickhouse-backup/test/harness"
)

var (
	awkward = []string{"a", "B", "_", "1", " ", ".", ",", "-", "'", "`", `"`, `\`, "%", "%2E", "/", "(", "[", "{x}", "?", "*", "é", "日", "$1", ";", "--", "ENGINE", " AS ", "shop"}
	// columnTypes maps a type to an expression of number that fills it.
	columnTypes = [][2]string{
		{"UInt64", "number * 7"}, {"String", "toString(number)"}, {"Nullable(Int8)", "NULL"}, {"Array(String)", "[]"}, {"LowCardinality(String)", "'x'"},
		{"Map(String, UInt8)", "map('k', 1)"}, {"Enum8('shop.t' = 1, 'it\\'s' = 2)", "number % 2 + 1"}, {"Tuple(a UInt8, b String)", "(1, 'b')"}, {"Date", "number"},
	}
	tableEngines = []string{
		"MergeTree ORDER BY id", "MergeTree PARTITION BY id % 3 ORDER BY id SETTINGS min_bytes_for_wide_part = 0", "ReplacingMergeTree PARTITION BY toString(id % 2) ORDER BY id",
		"MergeTree ORDER BY id SETTINGS storage_policy = 'tiered'", "Log", "StripeLog",
	}
)

// schemaMaker makes random statements. Every name in one schema differs from the others.
type schemaMaker struct {
	*rand.Rand
	made int
}

func pick[T any](m *schemaMaker, choices []T) T { return choices[m.IntN(len(choices))] }

func (m *schemaMaker) name() string {
	m.made++
	return pick(m, awkward) + pick(m, awkward) + strconv.Itoa(m.made) + pick(m, awkward)
}

// load returns the names of the tables and views that it has made in a database.
func (m *schemaMaker) load(e *harness.Env, database string) (names []string) {
	in := func(name string) string { return harness.Ident(database) + "." + harness.Ident(name) }
	e.SQL("CREATE DATABASE " + harness.Ident(database))
	for range 2 + m.IntN(2) {
		table, view := m.name(), m.name()
		columns, values := "id UInt64", "number"
		for range m.IntN(4) {
			kind := pick(m, columnTypes)
			columns += fmt.Sprintf(", %s %s COMMENT %s", harness.Ident(strings.ReplaceAll(m.name(), ".", "")), kind[0], harness.Literal("FROM "+m.name()))
			values += ", " + kind[1]
		}
		e.SQLf("CREATE TABLE %s (%s) ENGINE = %s", in(table), columns, pick(m, tableEngines))
		kind := pick(m, []string{"VIEW %s", "MATERIALIZED VIEW %s ENGINE = MergeTree ORDER BY id"})
		e.SQLf("CREATE "+kind+" AS SELECT id, %s AS text FROM %s", in(view), harness.Literal(m.name()), in(table))
		for i := range m.IntN(3) {
			e.SQLf("INSERT INTO %s SELECT %s FROM numbers(%d, 20)", in(table), values, 20*i)
		}
		names = append(names, table, view)
	}
	return names
}

func TestRandomSchemasRoundTrip(t *testing.T) {
	for seed := range uint64(10) {
		t.Run(strconv.FormatUint(seed, 10), func(t *testing.T) {
			m := &schemaMaker{Rand: rand.New(rand.NewPCG(seed, 1))}
			e := withFormat(harness.New(t), pick(m, []string{"tar", "zstd", "none", "by-size"}))
			database := strings.ReplaceAll(m.name(), "`", "") // a mapping has no way to write a backtick
			names := m.load(e, database)
			describe := func(database string) (all []string) {
				for _, name := range names {
					table := harness.Ident(database) + "." + harness.Ident(name)
					all = append(all, fmt.Sprint(e.Rows(table)), e.SQL("DESCRIBE "+table))
				}
				return all
			}
			definitions := "SELECT name, uuid, create_table_query FROM system.tables WHERE database = " + harness.Literal(database) + " ORDER BY name"
			want, statements := describe(database), e.SQL(definitions)
			e.Must("create_remote", "b1")
			e.RequireTruth("b1")

			e.Wipe()
			e.Must("restore_remote", "-m", "`"+database+"`:copy", "b1")
			require.Equal(t, want, describe("copy"))
			e.Must("restore", "b1")
			require.Equal(t, want, describe(database))
			require.Equal(t, statements, e.SQL(definitions))
		})
	}
}
