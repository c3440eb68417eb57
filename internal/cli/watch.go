package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/cortexkit/ck-motor/internal/client"
	"github.com/cortexkit/ck-motor/internal/door/service"
)

// watch runs the job, and again after each change, until it is interrupted. Runs never overlap:
// changes made during one lead to one more, on the latest files.
func (s *session) watch(ctx context.Context, req client.Request) error {
	var own []string
	if path, err := absolute(s.resultFile); err == nil && s.resultFile != "" {
		own = append(own, path)
	}
	var files *service.Watch
	done := s.console.await("reading the checkout")
	err := s.interruptibly(ctx, func(ctx context.Context) (err error) {
		files, err = serviceDoor().Watch(ctx, req, own...)
		return err
	})
	done()
	if errors.Is(err, errInterrupted) {
		return nothingRan()
	} else if err != nil {
		return refused(err)
	}
	defer files.Close()

	for {
		end := s.submit(ctx, req)
		// After an unknown outcome the job may still be running, so another must not be piled on it.
		if s.interrupted || end.status == exitUnknown && end.line != "" {
			return end
		}
		if end.line != "" {
			s.console.warn(end.line)
		}
		s.console.say(fmt.Sprintf("exit status %d; watching for changes (Ctrl-C to stop)", end.status))

		var change service.Change
		err := s.interruptibly(ctx, func(ctx context.Context) (err error) {
			change, err = files.Next(ctx)
			return err
		})
		if errors.Is(err, errInterrupted) {
			return ending{status: end.status}
		} else if err != nil {
			return fmt.Errorf("cannot go on watching: %w", err)
		}
		what := cmp.Or(change.First, "the checkout")
		if change.Count > 1 {
			what += " and " + count(change.Count-1, "other file")
		}
		s.console.say(what + " changed; running again")
		req.Rescan = false
	}
}
