package runner

import (
	"context"
	"fmt"

	"github.com/cortexkit/ck-motor/internal/runner/kept"
	"github.com/cortexkit/ck-motor/internal/wire"
)

// fetch sends the files that were kept with an ended job.
func (q request) fetch(_ context.Context, fetch wire.Fetch) error {
	j, err := q.find(fetch.JobID)
	if err != nil {
		return err
	}
	if j == nil {
		return fmt.Errorf("the runner has no record of job %s; it keeps a job's files for 24 hours", fetch.JobID)
	}
	finished := j.progress().Finished
	if finished == nil {
		return fmt.Errorf("job %s has not ended; wait for it with `ck-motor attach %[1]s`", fetch.JobID)
	}
	return kept.Serve(q.conn, q.jobDir(fetch.JobID), fetch.ReturnedOnly, finished.Returned+finished.Kept > 0)
}
