package restore

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/pkg/errors"

	"clickhouse-backup/pkg/metadata"
)

// sourcePart is a part of the backup on its way into a table.
type sourcePart struct {
	metadata.Folder
	id partName
	// staged is its folder under the table's detached/.
	staged string
	// attached is set when this run has attached it, and newName is its name since, where the server tells.
	attached bool
	newName  string
}

// partName is <partition>_<min block>_<max block>_<level>[_<mutation>]. A table
// in the old MergeTree syntax has <first day>_<last day> in place of the partition.
type partName struct {
	partition          string
	prefix             string // all before the blocks
	minBlock, maxBlock int64
	suffix             string // all after them
	// version is the number of the last mutation that the part has seen.
	version int64
}

func parsePartName(name string) (partName, error) {
	fields := strings.Split(name, "_")
	if len(fields) < 4 || len(fields) > 5 {
		return partName{}, errors.Errorf("%q is not the name of a part", name)
	}
	numbers := make([]int64, len(fields)-1)
	for i, field := range fields[1:] {
		var err error
		if numbers[i], err = strconv.ParseInt(field, 10, 64); err != nil {
			return partName{}, errors.Errorf("%q is not the name of a part", name)
		}
	}
	// Read the new way, a last day would be a min block above the max block.
	if len(fields) == 5 && len(fields[0]) == 8 && len(fields[1]) == 8 && numbers[0] > numbers[1] {
		return partName{fields[0][:6], fields[0] + "_" + fields[1], numbers[1], numbers[2], fields[4], numbers[1]}, nil
	}
	id := partName{fields[0], fields[0], numbers[0], numbers[1], strings.Join(fields[3:], "_"), numbers[0]}
	if len(numbers) == 4 {
		id.version = numbers[3]
	}
	return id, nil
}

// shifted is the name with higher block numbers. ATTACH gives a part new ones anyway.
func (n partName) shifted(by int64) string {
	return n.prefix + "_" + strconv.FormatInt(n.minBlock+by, 10) + "_" + strconv.FormatInt(n.maxBlock+by, 10) + "_" + n.suffix
}

// sortedParts lists a table's parts in the order of their insertion, whatever their
// disks. Replacing and Collapsing tables take the order of attachment for that order.
func sortedParts(doc *metadata.Table) ([]*sourcePart, error) {
	var parts []*sourcePart
	for _, folder := range doc.Folders() {
		if folder.Sidecar {
			continue
		}
		id, err := parsePartName(folder.Name)
		if err != nil {
			return nil, err
		}
		parts = append(parts, &sourcePart{Folder: folder, id: id})
	}
	slices.SortStableFunc(parts, func(a, b *sourcePart) int {
		return cmp.Or(cmp.Compare(a.id.partition, b.id.partition), cmp.Compare(a.id.minBlock, b.id.minBlock), cmp.Compare(a.Name, b.Name))
	})
	// A part that was moving while it was frozen can be listed under both disks.
	return slices.CompactFunc(parts, func(a, b *sourcePart) bool { return a.Name == b.Name }), nil
}

func partitionsOf(parts []*sourcePart) []string {
	ids := make([]string, len(parts))
	for i, p := range parts {
		ids[i] = p.id.partition
	}
	return slices.Compact(ids)
}

func rowsOf(parts []*sourcePart) (rows uint64) {
	for _, p := range parts {
		rows += p.Rows
	}
	return rows
}
