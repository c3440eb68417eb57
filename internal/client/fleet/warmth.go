package fleet

import (
	"encoding/json"
	"os"
	"slices"
	"sync"

	"github.com/cortexkit/ck-motor/internal/durable"
)

// maxWarm bounds the workspaces whose nodes are remembered.
const maxWarm = 1024

// warmth remembers on which nodes workspaces have run. It is only a hint: without it a run is colder, never wrong.
type warmth struct {
	path string

	mu     sync.Mutex
	loaded bool
	latest []warm // the latest use first
}

type warm struct {
	Pool string `json:"pool"`
	// Workspace is empty once it has been dropped; the repository stays.
	Workspace  string `json:"workspace"`
	Repository string `json:"repository"`
	Node       string `json:"node"`
}

// entries is for a caller that holds mu.
func (w *warmth) entries() []warm {
	if !w.loaded {
		w.loaded = true
		if text, err := os.ReadFile(w.path); err == nil && json.Unmarshal(text, &w.latest) != nil {
			w.latest = nil
		}
	}
	return w.latest
}

// preferred returns sets of nodes to try in turn: where the workspace last ran, and where its repository has been.
func (w *warmth) preferred(need Need, avoid []string) [][]string {
	w.mu.Lock()
	defer w.mu.Unlock()
	var last, others []string
	entries := slices.DeleteFunc(slices.Clone(w.entries()), func(e warm) bool {
		return e.Pool != need.Pool || e.Repository != need.Repository || slices.Contains(avoid, e.Node)
	})
	if i := slices.IndexFunc(entries, func(e warm) bool { return e.Workspace == need.Workspace }); i >= 0 {
		last = []string{entries[i].Node}
	}
	for _, e := range entries {
		if !slices.Contains(last, e.Node) && !slices.Contains(others, e.Node) {
			others = append(others, e.Node)
		}
	}
	return slices.DeleteFunc([][]string{last, others}, func(nodes []string) bool { return nodes == nil })
}

// nodes returns the nodes on which a workspace has run.
func (w *warmth) nodes(pool, workspace string) (ids []string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, e := range w.entries() {
		if e.Pool == pool && e.Workspace == workspace {
			ids = append(ids, e.Node)
		}
	}
	return ids
}

// note makes a node the one where a workspace last ran. It writes nothing if it is so already.
func (w *warmth) note(need Need, node string) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	now := warm{need.Pool, need.Workspace, need.Repository, node}
	last := slices.IndexFunc(w.entries(), func(e warm) bool { return e.Pool == now.Pool && e.Workspace == now.Workspace })
	known := last >= 0 && w.latest[last] == now
	rest := slices.DeleteFunc(w.latest, func(e warm) bool { return e == now })
	w.latest = slices.Insert(rest[:min(len(rest), maxWarm-1)], 0, now)
	if known {
		return nil
	}
	return w.save()
}

func (w *warmth) forget(pool, workspace, node string) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	for i, e := range w.entries() {
		if e.Pool == pool && e.Workspace == workspace && e.Node == node {
			w.latest[i].Workspace = ""
		}
	}
	return w.save()
}

// save is for a caller that holds mu.
func (w *warmth) save() error {
	text, err := json.Marshal(w.latest)
	if err != nil {
		return err
	}
	return durable.WriteFile(w.path, text)
}
