package cli

import (
	"cmp"
	"os"
	"strings"
	"sync"
	"time"
	"unicode"

	"github.com/spf13/cobra"
	"golang.org/x/term"
)

// Terminal escapes.
const (
	eraseLine = "\r\x1b[K"
	dim       = "\x1b[2m"
	red       = "\x1b[31m"
	green     = "\x1b[32m"
	yellow    = "\x1b[33m"
	plain     = "\x1b[0m"
)

// A console writes motor's own lines to stderr. It is safe for concurrent use.
type console struct {
	file     *os.File
	terminal bool // one that can redraw a line
	colour   bool

	mu     sync.Mutex
	prefix string
	quiet  bool
	// raw says that the terminal does not turn "\n" into a new line's start.
	raw bool
	// midLine says that the job's output on this terminal stopped short of a line's end.
	midLine bool
	// impatient says that the user wants out, so a blocked stderr must not be waited for.
	impatient bool
	progress  progress
}

func newConsole(file *os.File) *console {
	terminal := canRedraw(file)
	return &console{file: file, terminal: terminal, colour: terminal && wantsColour(), prefix: "ck motor: "}
}

func isTerminal(file *os.File) bool { return term.IsTerminal(int(file.Fd())) }

func canRedraw(file *os.File) bool { return isTerminal(file) && os.Getenv("TERM") != "dumb" }

func wantsColour() bool { return os.Getenv("NO_COLOR") == "" }

func paint(on bool, colour, text string) string {
	if !on {
		return text
	}
	return colour + text + plain
}

// name sets the prefix of each line, as in "ck motor run: ".
func (c *console) name(cmd *cobra.Command) {
	c.set(func() { c.prefix = strings.Replace(cmd.CommandPath(), "ck-motor", "ck motor", 1) + ": " })
}

// set changes the console's fields under its lock.
func (c *console) set(change func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change()
}

// say prints a line that -q leaves out.
func (c *console) say(text string) { c.print(dim, text, false) }

// tell prints a line that the user needs even with -q, though nothing is wrong.
func (c *console) tell(text string) { c.print(dim, text, true) }

// warn prints a fault or a refusal.
func (c *console) warn(text string) { c.print(red, text, true) }

func (c *console) print(colour, text string, always bool) {
	c.mu.Lock()
	if c.quiet && !always {
		c.mu.Unlock()
		return
	}
	line := paint(c.colour, colour, c.prefix) + printable(text) + "\n"
	if c.midLine {
		line = "\n" + line
	}
	if c.raw {
		line = strings.ReplaceAll(line, "\n", "\r\n")
	}
	c.midLine = false
	c.eraseProgress()
	impatient := c.impatient
	c.mu.Unlock()

	if !impatient {
		_, _ = c.file.WriteString(line) // There is nowhere else to report to.
		return
	}
	written := make(chan struct{})
	go func() {
		defer close(written)
		_, _ = c.file.WriteString(line)
	}()
	select {
	case <-written:
	case <-time.After(time.Second):
	}
}

// printable keeps text that came from a job or a file name from steering the terminal.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) && r != '\n' && r != '\t' {
			return unicode.ReplacementChar
		}
		return r
	}, strings.ReplaceAll(text, "\r\n", "\n"))
}

// width is the number of columns on a terminal.
func width(file *os.File) int {
	columns, _, _ := term.GetSize(int(file.Fd()))
	return cmp.Or(max(columns, 0), 80)
}

// clip shortens text to one line of at most that many characters.
func clip(text string, columns int) string {
	runes := []rune(strings.Join(strings.Fields(printable(text)), " "))
	if len(runes) <= columns {
		return string(runes)
	}
	return string(runes[:max(columns-1, 0)]) + "…"
}
