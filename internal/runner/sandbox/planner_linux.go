package sandbox

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/cortexkit/ck-motor/internal/config"
)

// surveyAge is the age from which a use of what is known about the account has it checked in the background. That
// catches changes in files that nothing watches, such as those that a start-up file reads.
const surveyAge = 5 * time.Minute

// Planner knows what the account's jobs may see. Its methods may be called concurrently.
type Planner struct {
	account   account
	stateRoot string

	life    context.Context
	end     context.CancelFunc
	surveys sync.WaitGroup

	mu   sync.Mutex
	view *view
	// doubted is when Doubt was last called.
	doubted time.Time
	// surveying is closed when the survey under way ends.
	surveying chan struct{}
}

// NewPlanner returns a Planner that keeps stateRoot out of sight. It starts to survey the account at once.
func NewPlanner(stateRoot string, settings *config.Runner) *Planner {
	p := &Planner{account: currentAccount(), stateRoot: stateRoot}
	p.life, p.end = context.WithCancel(context.Background())
	p.mu.Lock()
	defer p.mu.Unlock()
	p.startSurvey(settings.Mounts, nil)
	return p
}

// Close ends any survey.
func (p *Planner) Close() {
	p.mu.Lock()
	p.end()
	p.mu.Unlock()
	p.surveys.Wait()
}

// Doubt makes the next Plan ask the login shell again.
func (p *Planner) Doubt() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.doubted = time.Now()
}

// startSurvey looks at the account again, logging in unless known is given. The caller holds the lock.
func (p *Planner) startSurvey(extra []string, known *login) {
	if p.surveying != nil || p.life.Err() != nil {
		return
	}
	done := make(chan struct{})
	p.surveying = done
	p.surveys.Go(func() {
		defer close(done)
		if known == nil {
			known = logIn(p.life, p.account)
		}
		v := survey(p.account, known, p.stateRoot, extra)
		p.mu.Lock()
		defer p.mu.Unlock()
		v.succeed(p.view)
		p.view, p.surveying = v, nil
	})
}

// current returns a view that is right now, or that was made after the call began.
func (p *Planner) current(ctx context.Context, extra []string) (*view, error) {
	began := time.Now()
	for {
		p.mu.Lock()
		v := p.view
		switch {
		case v == nil:
		case v.login.at.Before(began) && (v.login.at.Before(p.doubted) || v.login.seen.Outdated()):
			p.startSurvey(extra, nil)
		case !slices.Equal(v.extra, extra) || v.at.Before(began) && v.seen.Outdated():
			p.startSurvey(extra, v.login)
		default:
			if time.Since(v.login.at) > surveyAge {
				p.startSurvey(extra, nil)
			}
			p.mu.Unlock()
			return v, nil
		}
		done := p.surveying
		p.mu.Unlock()
		select {
		case <-done:
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case <-p.life.Done():
			return nil, p.life.Err()
		}
	}
}

// Outdated reports whether Plan would now decide otherwise for the same Spec. It costs a stat for each file that the
// decision rested on.
func (p *Planner) Outdated(plan *Plan, settings *config.Runner) bool {
	p.mu.Lock()
	v, doubted := p.view, p.doubted
	p.mu.Unlock()
	was := plan.settings
	return v.edition != plan.view.edition || plan.HostNetwork && v != plan.view || v.login.at.Before(doubted) ||
		v.login.seen.Outdated() || v.seen.Outdated() ||
		!slices.Equal(was.Mounts, settings.Mounts) || !maps.Equal(was.Env, settings.Env) || was.Shell != settings.Shell ||
		was.TmpSize != settings.TmpSize || was.MaxProcesses != settings.MaxProcesses
}
