package ledger

import (
	"os"
	"path/filepath"

	"github.com/cortexkit/ck-motor/internal/wire"
)

func (l *Ledger) duplicatePath(id string) string { return filepath.Join(l.path+".running", id) }

// Duplicate keeps a second copy of the synced record of a job that is about to run, so that no damage to the ledger's
// file can leave the job running unknown. The copy is not synced: a power cut ends the job too.
func (l *Ledger) Duplicate(r Record) error {
	encoded, err := wire.Marshal(r)
	if err != nil {
		return err
	}
	return os.WriteFile(l.duplicatePath(r.JobID), encoded, 0o600)
}

// DropDuplicate removes the copy, if there is one, of the record of a job whose end is synced.
func (l *Ledger) DropDuplicate(id string) {
	_ = os.Remove(l.duplicatePath(id)) // The next Open tries again.
}

// restoreDuplicates puts back, in memory, the starts that the file has lost, and reports whether there were any.
func (l *Ledger) restoreDuplicates() (restored bool, err error) {
	if err := os.MkdirAll(l.duplicatePath(""), 0o700); err != nil {
		return false, err
	}
	files, err := os.ReadDir(l.duplicatePath(""))
	if err != nil {
		return false, err
	}
	for _, file := range files {
		encoded, err := os.ReadFile(l.duplicatePath(file.Name()))
		if err != nil {
			return false, err
		}
		known, err := l.Get(file.Name())
		if err != nil {
			return false, err
		}
		var r Record
		switch {
		case wire.Unmarshal(encoded, &r) != nil, r.JobID != file.Name(), known != nil && known.Finished != nil:
			l.DropDuplicate(file.Name()) // A copy that was cut short is of a job that was never released.
		case known == nil || known.Started == nil:
			e, err := encode(r)
			if err != nil {
				return false, err
			}
			l.set(e)
			restored = true
		}
	}
	return restored, nil
}
