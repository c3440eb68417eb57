package mcp

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/cortexkit/ck-motor/internal/door"
	"github.com/cortexkit/ck-motor/internal/door/service"
)

// A fetchReply is a service.Fetched of bounded size.
type fetchReply struct {
	WrittenCount int               `json:"written_count"`
	Written      []string          `json:"written" jsonschema:"up to 50 of the files written, from the checkout's root"`
	SkippedCount int               `json:"skipped_count"`
	Skipped      []service.Skipped `json:"skipped" jsonschema:"up to 50 files that could not be put in place"`
	Deleted      []string          `json:"deleted,omitempty" jsonschema:"up to 50 files that the job deleted and that are still here"`
	Failure      string            `json:"failure,omitempty"`
}

func bounded(f service.Fetched) fetchReply {
	return fetchReply{len(f.Written), firstPaths(f.Written), len(f.Skipped), firstPaths(f.Skipped), firstPaths(f.Deleted), f.Failure}
}

func (f fetchReply) lines() (lines []string) {
	if f.WrittenCount > 0 {
		lines = append(lines, fmt.Sprintf("brought back (%d): %s", f.WrittenCount, strings.Join(f.Written, ", ")))
	}
	for _, file := range f.Skipped {
		lines = append(lines, file.Path+" was not brought back: "+file.Why)
	}
	if f.Failure != "" {
		lines = append(lines, "not all files came back: "+f.Failure)
	}
	return lines
}

func (s *server) fetch(ctx context.Context, in jobInput) (fetchReply, error) {
	d, err := s.doors.ForJob(ctx, in.JobID)
	if err != nil {
		return fetchReply{}, err
	}
	defer d.Close()
	local, ok := d.(*service.Door)
	if !ok {
		return fetchReply{}, errors.New("files cannot come back from a job that went through the CortexKit daemon")
	}
	fetched, err := local.Fetch(ctx, s.job(in.JobID), false)
	return bounded(fetched), err
}

// collect brings back what a job that has just been seen to end was asked to return.
func (r *reader) collect(ctx context.Context, d door.Door, reply *jobReply) {
	r.mu.Lock()
	done := r.collected[r.job.JobID]
	r.mu.Unlock()
	if local, ok := d.(*service.Door); ok && !done && r.result != nil && r.result.Returned > 0 {
		fetched, err := local.Fetch(ctx, r.job, true) // The failure is in the result too.
		reply.Returned = new(bounded(fetched))
		r.mu.Lock()
		defer r.mu.Unlock()
		r.collected[r.job.JobID] = err == nil
	}
}
