package harness

// ShopParts is the number of parts that LoadShop makes.
const ShopParts = 10

// LoadShop fills the database shop and returns all that the server holds. Each partition is one part, so no merge
// changes them:
//
//   - orders has 4 Wide parts, 202401 to 202404, each with a projection and a zero-byte file;
//   - customers and events have 3 Compact parts each, 0 to 2.
//
// Another variant gives other rows under the same part names.
func (e *Env) LoadShop(variant int) Snapshot {
	e.T.Helper()
	e.SQL("CREATE DATABASE shop",
		`CREATE TABLE shop.orders (id UInt64, day Date, tags Array(UInt8), PROJECTION daily (SELECT day, count() GROUP BY day))
			ENGINE = MergeTree PARTITION BY toYYYYMM(day) ORDER BY id SETTINGS min_bytes_for_wide_part = 0`,
		"CREATE TABLE shop.customers (id UInt64, name String) ENGINE = MergeTree PARTITION BY id % 3 ORDER BY id",
		"CREATE TABLE shop.events (id UInt64, value UInt64) ENGINE = MergeTree PARTITION BY id % 3 ORDER BY id")
	e.SQLf("INSERT INTO shop.orders SELECT number + %d, toDate('2024-01-01') + number %% 120, [] FROM numbers(1200)", variant)
	e.SQLf("INSERT INTO shop.customers SELECT number, hex(cityHash64(number, %d)) FROM numbers(300)", variant)
	e.SQLf("INSERT INTO shop.events SELECT number, cityHash64(number, %d) FROM numbers(900)", variant)
	return e.Snapshot()
}

// LoadBlob fills big.blob with one part of about the given size that does not compress, and returns all that the
// server holds.
func (e *Env) LoadBlob(mebibytes int) Snapshot {
	e.T.Helper()
	e.SQL("CREATE DATABASE big", "CREATE TABLE big.blob (noise String CODEC(NONE)) ENGINE = MergeTree ORDER BY tuple()")
	e.SQLf("INSERT INTO big.blob SELECT randomString(16384) FROM numbers(%d)", mebibytes*64)
	return e.Snapshot()
}
