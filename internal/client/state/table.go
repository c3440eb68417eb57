package state

import (
	"container/heap"
	"container/list"
)

// undrafted is how many of the latest jobs stay out of a draft, being the ones
// likely to change again. A store no larger than this needs no draft.
const undrafted = 64

// record is a job and, once it has been written, its member of the jobs object.
type record struct {
	id      string
	job     Job
	encoded []byte // never edited, so it may be read without the lock
}

func (r *record) bytes() []byte {
	if r.encoded == nil {
		r.encoded = encodeJob(r.id, &r.job)
	}
	return r.encoded
}

// entry is a record with its place in each of the table's orders.
type entry struct {
	record
	expiry     uint64
	heapIndex  int
	recency    *list.Element
	draftIndex int // meaningful only while table.drafted[draftIndex] is this entry
}

// table holds the jobs, indexed so that a write costs time in proportion to
// what changed and what expired, however many jobs there are.
type table struct {
	byID       map[string]*entry
	holds      map[string]int
	workspaces map[string]int // how many jobs name each workspace
	byExpiry   expiryHeap
	byRecency  list.List // of *entry, last changed first

	// drafted lists the jobs in the draft, in its order, up to the first that
	// has changed or gone since. Every other job is in loose. The draft runs
	// from new to old, so that expiry only ever shortens it from the end.
	drafted []*entry
	loose   map[*entry]struct{}
	// draftBytes holds the encodings of drafted. Only the holder of
	// Store.writing changes it, and so may read it without Store.mu.
	draftBytes [][]byte
}

func newTable(size int) table {
	return table{
		byID:       make(map[string]*entry, size),
		holds:      map[string]int{},
		workspaces: map[string]int{},
		loose:      map[*entry]struct{}{},
	}
}

func (t *table) get(id string) (Job, bool) {
	if e := t.byID[id]; e != nil {
		return e.job, true
	}
	return Job{}, false
}

// put stores a job; encoded is its encoding, or nil if that is not known.
func (t *table) put(id string, job Job, encoded []byte) {
	if old := t.byID[id]; old != nil {
		t.remove(old)
	}
	e := &entry{record: record{id, job, encoded}}
	e.expiry = t.expiry(e)
	e.recency = t.byRecency.PushFront(e)
	heap.Push(&t.byExpiry, e)
	t.byID[id] = e
	t.loose[e] = struct{}{}
	count(t.workspaces, job.WorkspaceKey, +1)
}

func (t *table) remove(e *entry) {
	t.undraft(e)
	t.byRecency.Remove(e.recency)
	heap.Remove(&t.byExpiry, e.heapIndex)
	delete(t.byID, e.id)
	delete(t.loose, e)
	count(t.workspaces, e.job.WorkspaceKey, -1)
}

func (t *table) hold(id string, delta int) {
	count(t.holds, id, delta)
	if e := t.byID[id]; e != nil {
		e.expiry = t.expiry(e)
		heap.Fix(&t.byExpiry, e.heapIndex)
	}
}

func (t *table) expiry(e *entry) uint64 {
	if t.holds[e.id] > 0 {
		return never
	}
	return e.job.expiry(e.id)
}

// prune drops the jobs that have expired, and the staged ones that would be
// expired on arrival.
func (t *table) prune(now uint64, staged map[string]*record) {
	for len(t.byExpiry) > 0 && t.byExpiry[0].expiry < now {
		t.remove(t.byExpiry[0])
	}
	for id, r := range staged {
		if t.holds[id] == 0 && r.job.expiry(id) < now {
			delete(staged, id)
			if e := t.byID[id]; e != nil {
				t.remove(e)
			}
		}
	}
}

// undraft cuts the draft short of e, if e is in it.
func (t *table) undraft(e *entry) {
	if e.draftIndex < len(t.drafted) && t.drafted[e.draftIndex] == e {
		t.cutDraft(e.draftIndex)
	}
}

func (t *table) cutDraft(length int) {
	for _, e := range t.drafted[length:] {
		t.loose[e] = struct{}{}
	}
	t.drafted = t.drafted[:length]
}

// split divides the jobs, with the staged ones in place, into those at the
// start of the draft that are still right and the rest, and returns their encodings.
func (t *table) split(staged map[string]*record) (drafted, rest [][]byte) {
	for id := range staged {
		if e := t.byID[id]; e != nil {
			t.undraft(e)
		}
	}
	for e := range t.loose {
		if staged[e.id] == nil {
			rest = append(rest, e.bytes())
		}
	}
	for _, r := range staged {
		rest = append(rest, r.bytes())
	}
	return t.draftBytes[:len(t.drafted)], rest
}

// redraft chooses the jobs for a new draft and returns their encodings.
func (t *table) redraft() [][]byte {
	clear(t.loose)
	t.drafted, t.draftBytes = t.drafted[:0], t.draftBytes[:0]
	for element := t.byRecency.Front(); element != nil; element = element.Next() {
		e := element.Value.(*entry)
		if len(t.loose) < undrafted || e.expiry == never {
			t.loose[e] = struct{}{}
			continue
		}
		e.draftIndex = len(t.drafted)
		t.drafted = append(t.drafted, e)
		t.draftBytes = append(t.draftBytes, e.bytes())
	}
	return t.draftBytes
}

func count(counts map[string]int, key string, delta int) {
	if counts[key] += delta; counts[key] == 0 {
		delete(counts, key)
	}
}

// expiryHeap implements heap.Interface, soonest expiry first.
type expiryHeap []*entry

func (h expiryHeap) Len() int           { return len(h) }
func (h expiryHeap) Less(i, j int) bool { return h[i].expiry < h[j].expiry }

func (h expiryHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].heapIndex, h[j].heapIndex = i, j
}

func (h *expiryHeap) Push(x any) {
	e := x.(*entry)
	e.heapIndex = len(*h)
	*h = append(*h, e)
}

func (h *expiryHeap) Pop() any {
	last := len(*h) - 1
	e := (*h)[last]
	(*h)[last] = nil
	*h = (*h)[:last]
	return e
}
