package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strconv"
	"text/tabwriter"

	"github.com/cortexkit/ck-motor/internal/client"
	"github.com/cortexkit/ck-motor/internal/client/snapshot"
	"github.com/cortexkit/ck-motor/internal/config"
)

// longestList is how many paths of one kind are printed for people.
const longestList = 40

func (a *app) dryRun(ctx context.Context, req client.Request, asJSON bool) error {
	done := a.console.await("reading the checkout")
	explanation, err := serviceDoor().Explain(ctx, req)
	done()
	if err != nil {
		return fmt.Errorf("a run would be refused: %w", err)
	}
	if asJSON {
		return writeJSON(a.stdout, explanation)
	}
	table := tabwriter.NewWriter(a.stdout, 0, 0, 2, ' ', 0)
	for i, root := range explanation.Roots {
		if i > 0 {
			fmt.Fprint(table, "\nsibling ")
		}
		explainRoot(table, root)
	}
	for _, note := range explanation.Notes {
		fmt.Fprintln(table, printable(note))
	}
	fmt.Fprintln(table, "\nNothing was sent. A run sends only what the runner lacks.")
	return table.Flush()
}

func explainRoot(to io.Writer, root snapshot.RootExplanation) {
	fmt.Fprintf(to, "%s: %s, %s, tree %s\n", showPath(root.Path), count(int(root.Files), "file"), config.Size(root.Bytes), root.TreeHash)
	slices.SortStableFunc(root.Untracked, func(a, b snapshot.SizedFile) int { return cmp.Compare(b.Size, a.Size) })
	list(to, fmt.Sprintf("untracked, and sent too (%s):", config.Size(root.UntrackedBytes)), root.Untracked, func(f snapshot.SizedFile) string {
		return showPath(f.Path) + "\t" + config.Size(f.Size).String()
	})
	list(to, "submodules, as they are on disk:", root.Submodules, showPath)
	list(to, "stays home:", root.LeftOut, func(left snapshot.LeftOut) string {
		return showPath(left.Path) + "\t" + printable(left.Detail)
	})
}

func list[T any](to io.Writer, title string, items []T, describe func(T) string) {
	if len(items) > 0 {
		fmt.Fprintln(to, title)
	}
	for i, item := range items {
		if i == longestList {
			fmt.Fprintf(to, "  and %d more; --json lists all\n", len(items)-i)
			return
		}
		fmt.Fprintf(to, "  %s\n", describe(item))
	}
}

// showPath quotes a path only if it holds something that would not print as itself.
func showPath(path string) string {
	if quoted := strconv.Quote(path); quoted != `"`+path+`"` {
		return quoted
	}
	return path
}
