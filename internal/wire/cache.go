package wire

// The kinds of the messages about a repository's shared cache.
const (
	KindFillQuery Kind = iota + 100
	KindFillWanted
)

// FillQuery asks whether a runner would fill a repository's shared cache at a
// verified tip. If so the client sends that commit as a prepare of ClassFill,
// under the name that FillWorkspace gives.
type FillQuery struct{ RepositoryRoot, Commit string }

// FillWanted answers a FillQuery.
type FillWanted struct{ Wanted bool }

// FillWorkspace names the workspace in which a repository's cache is built. It
// is not a path, so no job can ask for it.
func FillWorkspace(repositoryRoot string) string { return "base:" + repositoryRoot }

func (FillQuery) Kind() Kind  { return KindFillQuery }
func (FillWanted) Kind() Kind { return KindFillWanted }
