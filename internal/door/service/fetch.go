package service

import (
	"context"
	"errors"

	"github.com/cortexkit/ck-motor/internal/client/fetch"
	"github.com/cortexkit/ck-motor/internal/door"
	"github.com/cortexkit/ck-motor/internal/wire"
)

type fetchCall struct {
	Job          door.Job
	ReturnedOnly bool
}

func (fetchCall) Kind() wire.Kind { return kindFetch }

// Fetched says what became of a job's files. Paths start at Dir, and no list is nil.
type Fetched struct {
	Dir     string   `json:"dir"`
	Written []string `json:"written"`
	// Same were here already as the job left them.
	Same []string `json:"same"`
	// Skipped could not be put in place.
	Skipped []Skipped `json:"skipped"`
	// Deleted are files that the job deleted and that are still here. motor deletes nothing.
	Deleted []string `json:"deleted"`
	// Failure says why the fetch stopped short, if it did.
	Failure string `json:"failure,omitempty"`
}

// Skipped is a file that was not brought back.
type Skipped struct {
	Path string `json:"path"`
	Why  string `json:"why"`
}

// Fetch brings an ended job's files into the checkout that it came from: those that it was asked to return
// and, unless returnedOnly, the sources that it changed. The result is valid after an error too.
func (d *Door) Fetch(ctx context.Context, job door.Job, returnedOnly bool) (Fetched, error) {
	fetched, err := call[Fetched](ctx, d, fetchCall{job, returnedOnly})
	if err != nil {
		return summarize(fetch.Result{}, err), err
	}
	if fetched.Failure != "" {
		err = errors.New(fetched.Failure)
	}
	return fetched, err
}

func (s *server) fetch(ctx context.Context, call fetchCall) (fetched Fetched, err error) {
	if err := s.admitted(call.Job); err != nil {
		return fetched, err
	}
	s.watchers.overlook(func() fetch.Result {
		result, err := s.client.Fetch(ctx, call.Job.Ticket, call.ReturnedOnly)
		fetched = summarize(result, err)
		return result
	})
	return fetched, nil
}

func summarize(result fetch.Result, err error) Fetched {
	fetched := Fetched{Dir: result.Dir, Written: []string{}, Same: append([]string{}, result.Same...), Skipped: []Skipped{}, Deleted: []string{}}
	for _, file := range result.Written {
		fetched.Written = append(fetched.Written, file.Path)
	}
	for _, file := range result.Skipped {
		if file.Deleted {
			fetched.Deleted = append(fetched.Deleted, file.Path)
		} else {
			fetched.Skipped = append(fetched.Skipped, Skipped{file.Path, file.Why})
		}
	}
	if err != nil {
		fetched.Failure = err.Error()
	}
	return fetched
}
