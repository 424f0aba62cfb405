package command

// commands returns every command, in the order of the help text.
func commands() []*command {
	return []*command{
		// create

		// upload

		// download

		// restore

		// list

		// verify

		// upkeep

		// server

		defaultConfigCommand(),
		printConfigCommand(),
		completionCommand(),
		versionCommand(),
		helpCommand(),
	}
}
