package command

// commands returns every command, in the order of the help text.
func commands() []*command {
	return []*command{
		createCommand(),

		// upload

		// download

		restoreCommand(),
		rebalanceCommand(),

		listCommand(),
		tablesCommand(),

		// verify

		deleteCommand(),
		pruneCommand(),
		cleanCommand(),
		cleanLocalBrokenCommand(),
		cleanRemoteBrokenCommand(),
		cleanBrokenRetentionCommand(),

		watchCommand(),
		serverCommand(),
		clusterCommand(),

		doctorCommand(),
		defaultConfigCommand(),
		printConfigCommand(),
		completionCommand(),
		versionCommand(),
		helpCommand(),
	}
}
