package main

import (
	"fmt"
	"io"
	"log"
	"slices"
	"strings"
	"time"
)

// The verdicts.
const (
	met    = "yes"
	missed = "**no**"
)

// report holds the lines of the tables, as cells. It logs each as it comes.
type report struct {
	races, limits, uses [][]string
	// doors are the columns of uses.
	doors []string
}

// addRace adds a line for each motor among the contenders, against the fastest of the others.
func (r *report) addRace(title, host string, contenders []contender, times samples, want float64) {
	isMotor := func(c contender) bool { return slices.Contains(doorNames(), c.name) }
	var baselines []string
	var fastest time.Duration
	for i, c := range contenders {
		if took := median(times[i]); !isMotor(c) {
			baselines = append(baselines, c.name+" "+milliseconds(took))
			if fastest == 0 || took < fastest {
				fastest = took
			}
		}
	}
	for i, c := range contenders {
		if !isMotor(c) {
			continue
		}
		took := median(times[i])
		ratio := float64(fastest) / float64(took)
		cells := []string{title, host, c.name, milliseconds(took), strings.Join(baselines, ", "), fmt.Sprintf("%.2fx", ratio), "", ""}
		if want := doorTarget(c.name, title, want); want > 0 {
			cells[6], cells[7] = fmt.Sprintf("%gx", want), verdict(ratio >= want)
		}
		r.races = append(r.races, cells)
		log.Print(tableLine(cells))
	}
}

// doorTarget is a case's target for one door. A pool adds Nomad's placement, and has a target for warm runs only.
func doorTarget(door, title string, want float64) float64 {
	switch {
	case door != poolDoor:
		return want
	case strings.HasPrefix(title, "Warm"):
		return min(want, 2)
	}
	return 0
}

func (r *report) addLimit(title, door, measured, want string, ok bool) {
	cells := []string{title, door, measured, want, verdict(ok)}
	r.limits = append(r.limits, cells)
	log.Print(tableLine(cells))
}

// addUse adds a line with a time for each door, or zero where the door has no such use.
func (r *report) addUse(title, checkout, host string, doors []string, times []time.Duration) {
	cells := []string{title, checkout, host}
	for _, took := range times {
		if cells = append(cells, ""); took > 0 {
			cells[len(cells)-1] = milliseconds(took)
		}
	}
	r.uses, r.doors = append(r.uses, cells), doors
	log.Print(tableLine(cells))
}

func (r *report) missed() bool {
	return slices.ContainsFunc(slices.Concat(r.races, r.limits), func(cells []string) bool { return cells[len(cells)-1] == missed })
}

func (r *report) print(w io.Writer) {
	printTable(w, "| Case | Link | Door | motor, ms | Baselines, ms | Ratio | Target | Met |\n|---|---|---|--:|---|--:|--:|---|", r.races)
	printTable(w, "| Also | Door | Measured | Target | Met |\n|---|---|---|---|---|", r.limits)
	printTable(w, "| Use | Checkout | Link | "+strings.Join(r.doors, ", ms | ")+", ms |\n|---|---|---|"+strings.Repeat("--:|", len(r.doors)), r.uses)
}

func printTable(w io.Writer, head string, lines [][]string) {
	if len(lines) > 0 {
		fmt.Fprintf(w, "\n%s\n", head)
	}
	for _, cells := range lines {
		fmt.Fprintln(w, tableLine(cells))
	}
}

func tableLine(cells []string) string { return "| " + strings.Join(cells, " | ") + " |" }

func verdict(ok bool) string {
	if ok {
		return met
	}
	return missed
}

func milliseconds(d time.Duration) string {
	ms := float64(d) / float64(time.Millisecond)
	if ms < 100 {
		return fmt.Sprintf("%.1f", ms)
	}
	return fmt.Sprintf("%.0f", ms)
}
