package command

// commands returns every command, in the order of the help text.
func commands() []*command {
	return []*command{
		createCommand(),

		uploadCommand(),
		createRemoteCommand(),
		downloadCommand(),
		restoreCommand(),
		restoreRemoteCommand(),
		rebaseCommand(),
		rebalanceCommand(),

		listCommand(),
		tablesCommand(),

		verifyCommand(),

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
