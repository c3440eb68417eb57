package state

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/testrig"
)

func TestMain(m *testing.M) { testrig.RunWithoutLeaks(m) }

func open(t testrig.T, root string) *Store {
	t.Helper()
	s, err := Open(root)
	testrig.Check(t, err)
	t.Cleanup(func() { _ = s.Close() })
	return s
}

func reopen(t testrig.T, s *Store) *Store {
	t.Helper()
	testrig.Check(t, s.Close())
	return open(t, s.draft.root)
}

func openWith(t testrig.T, file string) *Store {
	t.Helper()
	root := testrig.TempDir(t)
	testrig.WriteFiles(t, root, testrig.Files{"state.json": file})
	return open(t, root)
}

func newID() string { return contract.NewJobID(time.Now()) }

// flush makes a write that changes no job.
func flush(t testrig.T, s *Store) {
	t.Helper()
	testrig.Check(t, s.commit(func(*batch) {}))
}

// onDisk reads the file as strictly as any reader might: compact, and with no job twice.
func onDisk(t testrig.T, s *Store) contents {
	t.Helper()
	data := testrig.ReadFile(t, s.draft.target())
	var compact bytes.Buffer
	testrig.Check(t, json.Compact(&compact, []byte(data)))
	c, err := readContents(s.draft.target())
	testrig.Check(t, err)
	if records := strings.Count(data, `"pending_cancel":`); compact.String() != data || records != len(c.Jobs) {
		t.Fatalf("%d records for %d jobs, or loose JSON, in %.2000s", records, len(c.Jobs), data)
	}
	return c
}

func TestEveryMemberKeepsItsShape(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		now := nowMS()
		file := fmt.Sprintf(`{"jobs":{
			"%[1]s":{"direct_secret_hash":[255,224,84,254,122,224,203,109,198,92,58,249,182,29,82,9,244,57,133,29,180,61,11,165,153,115,55,223,21,70,104,235],
				"gate_job":true,"runner_instance":"main","queue_wait_limit_s":1800,"pending_cancel":false,"local_terminal":null,
				"retain_until_ms":%[3]d,"workspace_key":"/w"},
			"%[2]s":{"attribution":{"session":"s","preset":null,"scope_ref":"r","scope_epoch":4},"queue_wait_limit_s":0,"pending_cancel":true,
				"local_terminal":{"job_id":"%[2]s","outcome":{"type":"refused_before_start","reason":"unreachable"},"refusal_detail":"d",
					"wall_ms":0,"queue_wait_ms":0,"bundle_bytes":0,"ran":"none","tree_hash":null,"workspace_changes":null},
				"terminal_observed_at_ms":1,"terminal_delivered_at_ms":2,"retain_until_ms":3}},
			"snapshots":{"/w":{"/r":"11"}},"snapshot_used_at_ms":{"/w":%[3]d},
			"verified_tips":{"/r/.git":{"remote_url":"u","branch":"refs/heads/main","commit":"22","verified_at_ms":%[3]d}}}`,
			"0192a64a-1234-7000-8000-000000000001", "0192a64a-1234-7000-8000-000000000003", now)
		s := openWith(t, file)
		flush(t, s)
		var want, got any
		testrig.Check(t, json.Unmarshal([]byte(file), &want))
		testrig.Check(t, json.Unmarshal([]byte(testrig.ReadFile(t, s.draft.target())), &got))
		if diff := cmp.Diff(want, got); diff != "" {
			t.Error(diff)
		}
		if !s.CheckSecret("0192a64a-1234-7000-8000-000000000001", strings.Repeat("a", 64)) {
			t.Error("the hash is not that of the secret's 64 characters")
		}
	})
}

func TestEmptyStoreHasTheRequiredMembers(t *testing.T) {
	s := open(t, filepath.Join(testrig.TempDir(t), "new", "root"))
	flush(t, s)
	if got := testrig.ReadFile(t, s.draft.target()); got != `{"jobs":{},"snapshots":{},"snapshot_used_at_ms":{}}` {
		t.Error(got)
	}
}

func TestOlderStateLoadsWithoutAttributionAndKeepsCancelIntent(t *testing.T) {
	const id = "0192a64a-1234-7000-8000-000000000001"
	s := openWith(t, `{"jobs":{"`+id+`":{"queue_wait_limit_s":300,"pending_cancel":true,"local_terminal":null,"later":1}},"snapshots":{"/w":{"/r":"11"}},"later":[]}`)
	flush(t, s)
	s = reopen(t, s)
	if job, _ := s.Job(id); job != (Job{QueueWaitLimitS: 300, PendingCancel: true}) || !slices.Equal(s.PendingCancels(), []string{id}) {
		t.Errorf("got %+v", job)
	}
	if s.snapshots["/w"].Commits["/r"] != "11" {
		t.Error("a snapshot with no time was lost")
	}
}

func TestUnreadableStoreFailsWithItsPathAndIsKept(t *testing.T) {
	for _, file := range []string{
		"", "null", "[]", `{"jobs":{},"snap`, `{"jobs":{}}`, `{"jobs":null,"snapshots":{}}`,
		`{"jobs":{"a":{"pending_cancel":"yes"}},"snapshots":{}}`, `{"jobs":{"a":{"direct_secret_hash":[1]}},"snapshots":{}}`,
	} {
		root := testrig.TempDir(t)
		path := filepath.Join(root, "state.json")
		testrig.WriteFiles(t, root, testrig.Files{"state.json": file})
		for range 2 { // The second shows that the lease was given up.
			if _, err := Open(root); err == nil || !strings.Contains(err.Error(), path) || testrig.ReadFile(t, path) != file {
				t.Errorf("%q: %v", file, err)
			}
		}
	}
}

func TestLeaseIsExclusive(t *testing.T) {
	root := testrig.TempDir(t)
	s := open(t, root)
	if _, err := Open(root); !errors.Is(err, ErrLeaseBusy) {
		t.Fatalf("second open: %v", err)
	}
	reopen(t, s)
	if err := s.Update(newID(), (*Job).Retain); !errors.Is(err, ErrClosed) {
		t.Errorf("update after close: %v", err)
	}
}

func TestFailedWriteChangesNothing(t *testing.T) {
	s, id := open(t, testrig.TempDir(t)), newID()
	s.Touch(id, (*Job).Retain)
	testrig.Check(t, os.Mkdir(s.draft.path(), 0o700))
	if err := s.Update(id, func(job *Job) { job.PendingCancel = true }); err == nil || len(s.PendingCancels()) > 0 {
		t.Fatalf("got %v and %v", err, s.PendingCancels())
	}
	testrig.Check(t, os.Remove(s.draft.path()))
	if job, _ := reopen(t, s).Job(id); job.PendingCancel || job.RetainUntilMS == 0 {
		t.Errorf("after a restart: %+v", job)
	}
}

func TestConcurrentUpdatesShareAWrite(t *testing.T) {
	s := open(t, testrig.TempDir(t))
	const n = 20
	s.writing.Lock()
	var updates sync.WaitGroup
	var applied atomic.Int32
	for range n {
		updates.Go(func() {
			err := s.Update(newID(), func(job *Job) {
				applied.Add(1)
				job.Retain()
			})
			if err != nil || applied.Load() != n {
				t.Errorf("returned %v after a write of %d changes", err, applied.Load())
			}
		})
	}
	testrig.Eventually(t, "all to wait", func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		return s.waiting != nil && len(s.waiting.changes) == n
	})
	s.writing.Unlock()
	updates.Wait()
	if got := len(onDisk(t, s).Jobs); got != n {
		t.Errorf("%d jobs on disk", got)
	}
}

func TestNoChangeIsLostToAnother(t *testing.T) {
	s, id := fill(t, 200), newID()
	var changes sync.WaitGroup
	for range 4 {
		changes.Go(func() {
			for range 25 {
				defer s.Hold(id)()
				if err := s.Update(id, func(job *Job) { job.QueueWaitLimitS++ }); err != nil {
					t.Error(err)
				}
				s.Touch(id, func(job *Job) { job.TimeoutS++ })
			}
		})
	}
	changes.Wait()
	if job, _ := reopen(t, s).Job(id); job.QueueWaitLimitS != 100 || job.TimeoutS != 100 {
		t.Errorf("got %+v", job)
	}
}

func TestRetention(t *testing.T) {
	const day = 24 * time.Hour
	for name, test := range map[string]struct {
		change func(*Job)
		kept   time.Duration
	}{
		"delivered":       {(*Job).Deliver, day},
		"observed":        {(*Job).Observe, day},
		"oldest form":     {func(j *Job) { j.QueueWaitLimitS = 300 }, 49 * time.Hour},
		"never fetched":   {func(j *Job) { j.Retain(); j.TimeoutS = 3600 }, 2*day + time.Hour},
		"with no timeout": {(*Job).Retain, 9 * day},
	} {
		synctest.Test(t, func(t *testing.T) {
			s, id := open(t, testrig.TempDir(t)), newID()
			testrig.Check(t, s.Update(id, test.change))
			time.Sleep(test.kept)
			s = reopen(t, s)
			if _, ok := s.Job(id); !ok {
				t.Errorf("%s: gone too soon", name)
			}
			time.Sleep(time.Second)
			flush(t, s)
			if _, ok := s.Job(id); ok || len(onDisk(t, s).Jobs) > 0 {
				t.Errorf("%s: kept too long", name)
			}
		})
	}
}

func TestOpenStreamsAndPendingCancelsKeepAJobAndItsSnapshot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, held, cancelling := open(t, testrig.TempDir(t)), newID(), newID()
		release := s.Hold(held)
		s.Touch(held, func(job *Job) { job.WorkspaceKey = "/named"; job.Deliver() })
		s.Touch(cancelling, func(job *Job) { job.PendingCancel = true; job.Deliver() })
		s.SetSnapshot("/named", map[string]string{"/r": "11"})
		s.SetSnapshot("/unnamed", map[string]string{"/r": "11"})
		time.Sleep(100 * 24 * time.Hour)
		flush(t, s)
		if c := onDisk(t, s); len(c.Jobs) != 2 || len(c.Snapshots) != 1 || c.Snapshots["/named"] == nil {
			t.Fatalf("got %+v", c)
		}
		release()
		testrig.Check(t, s.Update(cancelling, func(job *Job) { job.PendingCancel = false }))
		if c := onDisk(t, s); len(c.Jobs)+len(c.Snapshots)+len(c.SnapshotUsedAtMS) != 0 {
			t.Errorf("got %+v", c)
		}
	})
}

func TestRetentionNeverMovesBack(t *testing.T) {
	job := Job{RetainUntilMS: never - 1}
	if job.Retain(); job.RetainUntilMS != never-1 || job.expiry(newID()) != never {
		t.Errorf("got %+v", job)
	}
}

func TestDirectSecretHashSurvivesReopenAndExpiresWithItsJob(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, id, plain := open(t, testrig.TempDir(t)), newID(), newID()
		secret, hash := NewSecret()
		other, _ := NewSecret()
		s.Touch(plain, (*Job).Deliver)
		testrig.Check(t, s.Update(id, func(job *Job) { job.DirectSecretHash = hash; job.Deliver() }))
		file := testrig.ReadFile(t, s.draft.target())
		if len(secret) != 64 || strings.Trim(secret, "0123456789abcdef") != "" || strings.Contains(file, secret) || strings.Count(file, "direct_secret_hash") != 1 {
			t.Errorf("secret %s, file %s", secret, file)
		}
		s = reopen(t, s)
		if !s.CheckSecret(id, secret) {
			t.Error("the secret was lost")
		}
		for _, wrong := range [][2]string{{id, other}, {id, ""}, {id, strings.ToUpper(secret)}, {id, secret + "\n"}, {plain, secret}, {plain, ""}, {newID(), secret}} {
			if s.CheckSecret(wrong[0], wrong[1]) {
				t.Errorf("%q was let in", wrong)
			}
		}
		time.Sleep(25 * time.Hour)
		if reopen(t, s).CheckSecret(id, secret) {
			t.Error("the secret outlived its job")
		}
	})
}

func TestTipsSurviveReopenForADayAndHitsDoNotExtendThem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, tip := open(t, testrig.TempDir(t)), Tip{"url", "refs/heads/main", "11", nowMS()}
		testrig.Check(t, s.SetTip("/r/.git", tip))
		testrig.Check(t, s.SetTip("/future/.git", Tip{VerifiedAtMS: nowMS() + 1}))
		time.Sleep(24*time.Hour - time.Millisecond)
		s = reopen(t, s)
		if got, _ := s.Tip("/r/.git"); got != tip || len(s.tips) != 1 {
			t.Errorf("got %+v", s.tips)
		}
		time.Sleep(time.Millisecond)
		if _, ok := s.Tip("/r/.git"); ok {
			t.Error("a day-old tip is still good")
		}
	})
}

func TestVerifiedTipsKeepOnly256RepositoriesAndOneTipEach(t *testing.T) {
	s, start := open(t, testrig.TempDir(t)), nowMS()-1000
	testrig.Check(t, s.commit(func(b *batch) {
		for i := range uint64(300) {
			b.tips[fmt.Sprint(i)] = Tip{Commit: "old", VerifiedAtMS: start + i}
		}
	}))
	testrig.Check(t, s.SetTip("299", Tip{Commit: "new", VerifiedAtMS: start + 300}))
	tips := onDisk(t, s).VerifiedTips
	if len(tips) != 256 || tips["299"].Commit != "new" || tips["44"].Commit == "" || tips["43"].Commit != "" {
		t.Errorf("%d tips: %v", len(tips), tips)
	}
}

func ordinary(job *Job) {
	_, job.DirectSecretHash = NewSecret()
	job.GateJob, job.RunnerInstance, job.QueueWaitLimitS, job.WorkspaceKey = true, "main", 1800, "/Users/example/src/app"
	job.Deliver()
}

func fill(t testrig.T, jobs int) *Store {
	s := open(t, testrig.TempDir(t))
	for range jobs {
		s.Touch(newID(), ordinary)
	}
	flush(t, s)
	return s
}

// The file must equal a plain map of the jobs after every write, whatever had
// been drafted and whatever has changed, expired or happened to the draft since.
func TestFileMatchesModel(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			s, model := open(t, testrig.TempDir(t)), map[string]Job{}
			var ids []string
			change := func(id string) func(*Job) {
				cancel := rapid.IntRange(0, 9).Draw(t, "cancel") == 0
				apply := func(job *Job) { job.Deliver(); job.QueueWaitLimitS++; job.PendingCancel = cancel }
				job, _ := s.Job(id)
				apply(&job)
				model[id] = job
				return apply
			}
			add := func(*rapid.T) {
				for range undrafted/2 + 1 {
					ids = append(ids, newID())
					s.Touch(ids[len(ids)-1], change(ids[len(ids)-1]))
				}
			}
			add(t)
			add(t)
			for range 15 {
				switch id := rapid.SampledFrom(ids).Draw(t, "id"); rapid.IntRange(0, 7).Draw(t, "step") {
				case 0:
					add(t)
				case 1:
					s.Touch(id, change(id))
				case 2:
					time.Sleep(9 * time.Hour)
				case 3, 4:
					s.prepareDraft()
				case 5:
					_ = os.Remove(s.draft.path())
				default:
					testrig.Check(t, s.Update(id, change(id)))
					maps.DeleteFunc(model, func(_ string, job Job) bool { return !job.PendingCancel && job.RetainUntilMS < nowMS() })
					if got := onDisk(t, s).Jobs; !maps.Equal(model, got) {
						t.Fatal(cmp.Diff(model, got))
					}
				}
			}
		})
	})
}

func TestRunWritesLittleOfALargeStore(t *testing.T) {
	s := fill(t, 2000)
	s.prepareDraft()
	drafted, err := os.Stat(s.draft.path())
	testrig.Check(t, err)
	testrig.Check(t, s.Update(newID(), ordinary))
	final, err := os.Stat(s.draft.target())
	testrig.Check(t, err)
	if !os.SameFile(drafted, final) || final.Size()-drafted.Size() > final.Size()/20 || len(onDisk(t, s).Jobs) != 2001 {
		t.Errorf("drafted %d of %d bytes", drafted.Size(), final.Size())
	}
	s.prepareDraft()
	testrig.Check(t, s.Close())
	if _, err := os.Stat(s.draft.path()); err == nil {
		t.Error("the draft outlives the store")
	}
}

func BenchmarkRun(b *testing.B) {
	for _, jobs := range []int{0, 10000} {
		b.Run(fmt.Sprint(jobs), func(b *testing.B) {
			s := fill(b, jobs)
			id := newID()
			var drafting time.Duration
			for b.Loop() {
				b.StopTimer()
				began := time.Now()
				s.prepareDraft()
				drafting += time.Since(began)
				b.StartTimer()
				testrig.Check(b, s.Update(id, ordinary))
			}
			b.ReportMetric(float64(drafting)/float64(b.N), "draft-ns/op")
		})
	}
}
