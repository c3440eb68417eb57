package fetch

import "github.com/cortexkit/ck-motor/internal/tree"

// No client runs on Windows.

func mark(string, tree.ID) {}

func marked(string, tree.ID) bool { return false }
