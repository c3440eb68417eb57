package sandbox

import (
	"fmt"
	"hash/fnv"
	"path/filepath"
)

// LayerDir is the host directory that keeps a job's writes to the Private mounts at target, given its Spec.Home.
// It may be removed while no sandbox has that home.
func LayerDir(home, target string) string {
	name := fnv.New64a()
	_, _ = name.Write([]byte(target))
	return filepath.Join(home, "layers", fmt.Sprintf("%x", name.Sum64()))
}
