package clickhouse

import (
	"context"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/pkg/errors"

	"clickhouse-backup/pkg/internal/ddl"
	"clickhouse-backup/pkg/metadata"
)

// FreezesWholeTables reports whether Freeze can be called without a partition.
func (c *Client) FreezesWholeTables() bool { return c.version.AtLeast(19, 2) }

// Freeze links the active parts of a table, or of one of its partitions, into shadow/<name> on their disks. It
// returns their folders there as the server sees them. Old servers do not tell, and reported is then false.
func (c *Client) Freeze(ctx context.Context, table Table, partitionID, name string) (folders []string, reported bool, err error) {
	// A server's first two freezes race to create shadow/increment.txt, before either has linked anything.
	const emptyCounter, tries = 32, 5
	for try := 1; ; try++ {
		if folders, reported, err = c.freeze(ctx, table, partitionID, name); !HasCode(err, emptyCounter) || try == tries {
			return folders, reported, err
		}
		time.Sleep(time.Duration(try) * 20 * time.Millisecond)
	}
}

func (c *Client) freeze(ctx context.Context, table Table, partitionID, name string) (folders []string, reported bool, err error) {
	sql := "ALTER TABLE " + qualified(table.Database, table.Name) + " FREEZE"
	switch {
	case partitionID == "":
	case oldSyntax(table):
		sql += " PARTITION " + ddl.Literal(partitionID)
	case partitionID == "all" && !c.FreezesWholeTables():
		sql += " PARTITION tuple()"
	default:
		sql += " PARTITION ID " + ddl.Literal(partitionID)
	}
	sql += " WITH NAME " + ddl.Literal(name)
	if !c.version.AtLeast(21, 4) {
		return nil, false, errors.WithMessage(c.exec(ctx, sql), "freeze")
	}
	type row struct {
		Command   string `ch:"command_type"`
		Partition string `ch:"partition_id"`
		Part      string `ch:"part_name"`
		Name      string `ch:"backup_name"`
		Table     string `ch:"backup_path"`
		Folder    string `ch:"part_backup_path"`
	}
	err = each(ctx, c, sql, func(r row) { folders = append(folders, r.Folder) }, setting{"alter_partition_verbose_result", 1})
	return folders, true, errors.WithMessage(err, "freeze")
}

// oldSyntax reports whether the table was made as MergeTree(date, key, granularity), whose partitions have no ID form.
func oldSyntax(table Table) bool {
	return !strings.Contains(table.Query, " PARTITION BY ") && ddl.PartitionKey(table.Query) != ""
}

// Unfreeze removes a table's parts from a freeze. On an object disk only this releases their objects.
func (c *Client) Unfreeze(ctx context.Context, table metadata.TableName, name string) error {
	return errors.WithMessage(c.exec(ctx, "ALTER TABLE "+qualified(table.Database, table.Table)+" UNFREEZE WITH NAME "+ddl.Literal(name)), "unfreeze")
}

// UnfreezeAll removes a freeze whose table may be gone. It fails with CodeSupportIsDisabled unless the server sets
// enable_system_unfreeze.
func (c *Client) UnfreezeAll(ctx context.Context, name string) error {
	return errors.WithMessage(c.exec(ctx, "SYSTEM UNFREEZE WITH NAME "+ddl.Literal(name)), "unfreeze")
}

// LivePart is a row of system.parts.
type LivePart struct {
	Name        string `ch:"name"`
	PartitionID string `ch:"partition_id"`
	Path        string `ch:"path"`
	Rows        uint64 `ch:"rows"`
	Hash        string `ch:"hash"`
	Active      uint8  `ch:"active"`
}

var leadingAnd = regexp.MustCompile(`(?i)^\s*AND\b`)

// LiveParts returns a table's parts, replaced ones included. A condition, which is SQL from the configuration and
// may begin with AND, narrows them.
func (c *Client) LiveParts(ctx context.Context, table metadata.TableName, condition string) ([]LivePart, error) {
	columns, err := c.systemColumns(ctx, "parts")
	if err != nil {
		return nil, err
	}
	sql := "SELECT name, partition_id, path, rows, active, " + columnOr(columns, "hash_of_all_files", "hash_of_all_files", "''") +
		" AS hash FROM system.parts WHERE database = " + ddl.Literal(table.Database) + " AND table = " + ddl.Literal(table.Table)
	if condition = strings.TrimSpace(leadingAnd.ReplaceAllString(condition, "")); condition != "" {
		sql += " AND (" + condition + ")"
	}
	parts, err := query[LivePart](ctx, c, sql)
	return parts, errors.WithMessage(err, "read system.parts")
}

// ColumnTypes are the types that one column has across a table's active parts.
type ColumnTypes struct {
	Database string   `ch:"database"`
	Table    string   `ch:"table"`
	Column   string   `ch:"column"`
	Types    []string `ch:"types"`
}

// MixedColumns returns the columns of tables whose active parts do not all spell the type alike.
func (c *Client) MixedColumns(ctx context.Context, tables []metadata.TableName) ([]ColumnTypes, error) {
	var settings []setting
	if limit := c.cfg.PartsColumnsMaxBytesBeforeExternalGroupBy; limit > 0 {
		settings = append(settings, setting{"max_bytes_before_external_group_by", int(limit)})
	}
	if limit := c.cfg.PartsColumnsMaxMemoryUsage; limit > 0 {
		settings = append(settings, setting{"max_memory_usage", int(limit)})
	}
	var mixed []ColumnTypes
	for batch := range slices.Chunk(tables, max(1, c.cfg.PartsColumnsBatchSize)) {
		conditions := make([]string, len(batch))
		for i, t := range batch {
			conditions[i] = "database = " + ddl.Literal(t.Database) + " AND table = " + ddl.Literal(t.Table)
		}
		found, err := query[ColumnTypes](ctx, c, "SELECT database, table, column, groupUniqArray(type) AS types FROM system.parts_columns"+
			" WHERE active AND NOT startsWith(name, 'patch-') AND ("+strings.Join(conditions, " OR ")+") GROUP BY database, table, column HAVING length(types) > 1", settings...)
		if err != nil {
			return nil, errors.WithMessage(err, "read system.parts_columns (clickhouse.check_parts_columns)")
		}
		mixed = append(mixed, found...)
	}
	return mixed, nil
}

// CatchUp waits until a replica has worked off its queue.
func (c *Client) CatchUp(ctx context.Context, table metadata.TableName) error {
	// The server bounds this wait by receive_timeout.
	bound := setting{"receive_timeout", int(timeout(c.cfg).Seconds()) + 1}
	return errors.WithMessage(c.exec(ctx, "SYSTEM SYNC REPLICA "+qualified(table.Database, table.Table), bound), "sync the replica")
}

// ReplicaSet is one replica's view of a Replicated table.
type ReplicaSet struct {
	Database string `ch:"database"`
	Table    string `ch:"table"`
	Own      string `ch:"replica_name"`
	Path     string `ch:"zookeeper_path"`
	// Active names the replicas that have a session, sorted.
	Active []string `ch:"live"`
}

// ReplicaSets returns every Replicated table's replicas.
func (c *Client) ReplicaSets(ctx context.Context) ([]ReplicaSet, error) {
	columns, err := c.systemColumns(ctx, "replicas")
	if err != nil {
		return nil, err
	}
	const fromMap = "arrayFilter((k, v) -> v != 0, mapKeys(replica_is_active), mapValues(replica_is_active))"
	sets, err := query[ReplicaSet](ctx, c, "SELECT database, table, replica_name, zookeeper_path, "+
		columnOr(columns, "replica_is_active", fromMap, "emptyArrayString()")+" AS live FROM system.replicas")
	_, listed := columns["replica_is_active"]
	for i := 0; err == nil && i < len(sets); i++ {
		if !listed {
			sets[i].Active, err = c.activeInKeeper(ctx, sets[i].Path+"/replicas")
		}
		slices.Sort(sets[i].Active)
	}
	return sets, errors.WithMessage(err, "find the active replicas")
}

func (c *Client) activeInKeeper(ctx context.Context, replicas string) (active []string, err error) {
	names, err := query[string](ctx, c, "SELECT name FROM system.zookeeper WHERE path = "+ddl.Literal(replicas))
	for i := 0; err == nil && i < len(names); i++ {
		var nodes []string
		nodes, err = query[string](ctx, c, "SELECT name FROM system.zookeeper WHERE path = "+ddl.Literal(replicas+"/"+names[i]))
		if slices.Contains(nodes, "is_active") {
			active = append(active, names[i])
		}
	}
	return active, err
}
