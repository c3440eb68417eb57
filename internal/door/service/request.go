package service

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"path/filepath"
	"strings"
	"time"

	"github.com/cortexkit/ck-motor/internal/client"
	"github.com/cortexkit/ck-motor/internal/client/snapshot"
	"github.com/cortexkit/ck-motor/internal/config"
	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/door"
	"github.com/cortexkit/ck-motor/internal/wire"
)

// complete turns what a caller typed into the request that the client gets.
func (s *server) complete(ctx context.Context, req *client.Request) (err error) {
	if req.Host, err = s.host(req.Host); err != nil {
		return err
	}
	if err := setBudgets(&req.Job, s.config.Current()); err != nil {
		return err
	}
	_, err = s.locate(ctx, req)
	return err
}

func setBudgets(job *wire.Job, user *config.Client) error {
	job.QueueLimit = door.DirectQueueLimit
	if job.Class != wire.ClassDirect {
		job.QueueLimit = contract.Seconds(user.QueueWaitLimitS)
	}
	seconds := cmp.Or(uint64(job.Timeout/time.Second), min(uint64(door.DefaultTimeout/time.Second), user.DirectExecMaxTimeoutSecs), 1)
	if refusal := door.CheckTimeout(&seconds, user.DirectExecMaxTimeoutSecs); refusal != nil {
		return refusal
	}
	job.Timeout = contract.Seconds(seconds)
	return nil
}

// locate finds the request's checkout, adds that checkout's defaults to the request, and says what to capture for it.
func (s *server) locate(ctx context.Context, req *client.Request) (snapshot.Spec, error) {
	user, err := s.config.Load()
	if err != nil {
		return snapshot.Spec{}, err
	}
	paths, err := s.client.Snapshots().Locate(ctx, req.Cwd)
	if err != nil {
		return snapshot.Spec{}, contract.AsRefusal(err, contract.WorkspaceKeyRejected)
	}
	if req.Include, err = fromRoot(req.Include, paths); err != nil {
		return snapshot.Spec{}, fmt.Errorf("--include: %w", err)
	}
	if req.Job.Return, err = fromRoot(req.Job.Return, paths); err != nil {
		return snapshot.Spec{}, fmt.Errorf("--return: %w", err)
	}
	err = door.ApplyDefaults(req, user, paths.Key, paths.RepositoryRoot)
	return snapshot.Spec{Paths: paths, Siblings: req.Siblings, Include: req.Include, Rescan: req.Rescan, IndexFile: req.IndexFile}, err
}

// fromRoot rewrites globs that were typed in the job's directory, or as absolute paths, to start at the checkout's root.
func fromRoot(globs []string, paths snapshot.Paths) ([]string, error) {
	var rooted []string
	root := literal(paths.Key)
	for _, typed := range globs {
		glob := path.Join(literal(paths.Cwd), typed)
		if path.IsAbs(typed) {
			glob = canonicalAsFarAsItExists(typed)
			if rest, ok := strings.CutPrefix(glob, paths.Key+"/"); ok {
				glob = path.Join(root, rest)
			}
		}
		rest, inside := strings.CutPrefix(glob+"/", strings.TrimSuffix(root, "/")+"/")
		if !inside {
			return nil, fmt.Errorf("%q is outside the checkout %s", typed, paths.Key)
		}
		rooted = append(rooted, cmp.Or(strings.TrimSuffix(rest, "/"), "**"))
	}
	return rooted, config.CheckGlobs(rooted)
}

// literal gives the glob that matches just that path.
func literal(name string) string {
	var glob strings.Builder
	for _, c := range []byte(filepath.ToSlash(name)) {
		if strings.IndexByte(`\*?[]{}`, c) >= 0 {
			glob.WriteByte('\\')
		}
		glob.WriteByte(c)
	}
	return glob.String()
}
