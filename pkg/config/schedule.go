package config

// WatchSchedule is one chain of backups that watch makes on a cron schedule.
type WatchSchedule struct {
	// Name starts the name of each backup of the chain.
	Name string `yaml:"name"`
	// Full is the cron expression for full backups.
	Full string `yaml:"full"`
	// Increment is the cron expression for increments; empty makes none.
	Increment string `yaml:"increment"`
	// FullType says how a full backup is made: create or rebase.
	FullType string `yaml:"full_type"`
	// DeletePreviousCycle removes the older chain once a new full backup is complete.
	DeletePreviousCycle bool `yaml:"delete_previous_cycle"`
}
