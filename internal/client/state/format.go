package state

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
)

// The file is opening, the jobs with separator between them, and a trailer.
const (
	opening   = `{"jobs":{`
	separator = ","
)

// hints is everything in the file but the jobs.
type hints struct {
	Snapshots        map[string]map[string]string `json:"snapshots"`
	SnapshotUsedAtMS map[string]uint64            `json:"snapshot_used_at_ms"`
	VerifiedTips     map[string]Tip               `json:"verified_tips,omitempty"`
}

// encodeJob returns the separator and the job's member of the jobs object.
func encodeJob(id string, job *Job) []byte {
	key, _ := json.Marshal(id) // These types cannot fail to encode.
	value, _ := json.Marshal(job)
	return slices.Concat([]byte(separator), key, []byte(":"), value)
}

// encodeTrailer closes the jobs object and the file, with the hints between.
func encodeTrailer(snapshots map[string]Snapshot, tips map[string]Tip) []byte {
	h := hints{make(map[string]map[string]string, len(snapshots)), make(map[string]uint64, len(snapshots)), tips}
	for workspace, snapshot := range snapshots {
		h.Snapshots[workspace], h.SnapshotUsedAtMS[workspace] = snapshot.Commits, snapshot.UsedAtMS
	}
	object, _ := json.Marshal(h) // These types cannot fail to encode.
	return append([]byte("},"), object[len("{"):]...)
}

// UnmarshalJSON refuses an array of another length, which Go would pad or cut.
func (h *SecretHash) UnmarshalJSON(data []byte) error {
	var numbers []byte
	if err := json.Unmarshal(data, &numbers); err != nil {
		return err
	}
	if data[0] != '[' || len(numbers) != len(h) {
		return fmt.Errorf("direct_secret_hash is not an array of %d numbers", len(h))
	}
	*h = SecretHash(numbers)
	return nil
}

// contents is the whole file.
type contents struct {
	Jobs map[string]Job `json:"jobs"`
	hints
}

func readContents(path string) (contents, error) {
	var c contents
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return c, nil
	}
	if err == nil {
		err = json.Unmarshal(data, &c)
	}
	if err == nil && (c.Jobs == nil || c.Snapshots == nil) {
		err = errors.New(`it lacks "jobs" or "snapshots"`)
	}
	if err != nil {
		return c, fmt.Errorf("%s cannot be read and was left as it is: %w; repair it, or move it aside to start with no memory of earlier jobs", path, err)
	}
	return c, nil
}

func (s *Store) load(path string) error {
	c, err := readContents(path)
	if err != nil {
		return err
	}
	s.jobs = newTable(len(c.Jobs))
	for _, id := range slices.SortedFunc(maps.Keys(c.Jobs), func(a, b string) int {
		return cmp.Compare(c.Jobs[a].RetainUntilMS, c.Jobs[b].RetainUntilMS)
	}) {
		s.jobs.put(id, c.Jobs[id], nil)
	}
	now := nowMS()
	s.snapshots = make(map[string]Snapshot, len(c.Snapshots))
	for workspace, commits := range c.Snapshots {
		if commits != nil {
			s.snapshots[workspace] = Snapshot{commits, cmp.Or(c.SnapshotUsedAtMS[workspace], now)}
		}
	}
	s.tips = map[string]Tip{}
	maps.Copy(s.tips, c.VerifiedTips)

	s.jobs.prune(now, nil)
	s.pruneSnapshots(now)
	pruneTips(s.tips, now)
	return nil
}
