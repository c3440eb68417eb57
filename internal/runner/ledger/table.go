package ledger

import (
	"cmp"
	"slices"

	"github.com/cortexkit/ck-motor/internal/contract"
)

// entry is what memory holds of a record.
type entry struct {
	id, client        string
	mintedMS, endedMS int64
	// turn is the job's place among those that have ended, from 1.
	turn Turn
	at   span
	// unwritten holds a record that the file does not have.
	unwritten []byte
}

func newEntry(r Record) (entry, error) {
	minted, err := contract.JobIDTime(r.JobID)
	return entry{id: r.JobID, client: r.Client, mintedMS: minted.UnixMilli(), endedMS: r.EndedMS}, err
}

// table indexes the latest record of each job.
type table struct {
	unfinished map[string]entry
	// ended is in the order of the jobs' ends. It only grows, so a copy of the slice may be read without a lock.
	ended []entry
	// byID and byClient hold indexes into ended.
	byID     map[string]int
	byClient map[string][]int
}

func newTable() *table {
	return &table{unfinished: map[string]entry{}, byID: map[string]int{}, byClient: map[string][]int{}}
}

func (t *table) get(id string) (entry, bool) {
	if i, ok := t.byID[id]; ok {
		return t.ended[i], true
	}
	e, ok := t.unfinished[id]
	return e, ok
}

// set replaces a job's entry, unless the job has ended: that is final.
func (t *table) set(e entry) {
	if _, final := t.byID[e.id]; final {
		return
	}
	if e.endedMS == 0 {
		t.unfinished[e.id] = e
		return
	}
	delete(t.unfinished, e.id)
	t.byID[e.id], t.byClient[e.client] = len(t.ended), append(t.byClient[e.client], len(t.ended))
	t.ended = append(t.ended, e)
}

// after returns the first entry to have ended after the given turn.
func (t *table) after(turn Turn) (entry, bool) {
	i, _ := slices.BinarySearchFunc(t.ended, turn+1, func(e entry, turn Turn) int { return cmp.Compare(e.turn, turn) })
	if i == len(t.ended) {
		return entry{}, false
	}
	return t.ended[i], true
}
