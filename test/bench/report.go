package main

import "fmt"

// heading starts a table of usages.
func heading(format string, args ...any) {
	fmt.Printf("\n### "+format+"\n\n", args...)
	fmt.Println("| Step | Run | Wall s | CPU s | Peak RSS MiB | Requests | Wall ratio | CPU ratio |")
	fmt.Println("|---|---|--:|--:|--:|--:|--:|--:|")
}

// row prints a usage, with its ratios to the first run of the same step.
func row(step, run string, u, first usage) {
	ratios := " | "
	if u != first {
		ratios = fmt.Sprintf("%.2f× | %.2f×", u.Wall/first.Wall, u.CPU/first.CPU)
	}
	fmt.Printf("| %s | %s | %.2f | %.2f | %.0f | %d | %s |\n", step, run, u.Wall, u.CPU, u.RSS, u.Requests, ratios)
}

// target is a goal with what was measured.
type target struct {
	name, goal, measured string
	met                  bool
}

func (b *bench) atLeast(name string, measured, goal float64, unit string) {
	b.targets = append(b.targets, target{name, fmt.Sprintf("≥ %g%s", goal, unit), fmt.Sprintf("%.2f%s", measured, unit), measured >= goal})
}

func (b *bench) atMost(name string, measured, goal float64, unit string) {
	b.targets = append(b.targets, target{name, fmt.Sprintf("≤ %g%s", goal, unit), fmt.Sprintf("%.2f%s", measured, unit), measured <= goal})
}

func (b *bench) printTargets() {
	fmt.Print("\n### Targets\n\n| Target | Goal | Measured | Met |\n|---|--:|--:|---|\n")
	for _, t := range b.targets {
		met := "**no**"
		if t.met {
			met = "yes"
		}
		fmt.Printf("| %s | %s | %s | %s |\n", t.name, t.goal, t.measured, met)
	}
}
