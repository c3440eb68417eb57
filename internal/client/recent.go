package client

// RecentJob is what the client remembers of a job without asking a runner.
type RecentJob struct {
	JobID, Host, Workspace string
}

// Recent lists up to n jobs, newest first.
func (c *Client) Recent(n int) []RecentJob {
	var recent []RecentJob
	for _, id := range c.state.Latest(n) {
		if job, ok := c.state.Job(id); ok {
			recent = append(recent, RecentJob{JobID: id, Host: job.Host, Workspace: job.WorkspaceKey})
		}
	}
	return recent
}
