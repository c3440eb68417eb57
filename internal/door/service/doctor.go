package service

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"github.com/cortexkit/ck-motor/internal/client"
	"github.com/cortexkit/ck-motor/internal/client/link"
	"github.com/cortexkit/ck-motor/internal/config"
	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/fault"
	"github.com/cortexkit/ck-motor/internal/shell"
	"github.com/cortexkit/ck-motor/internal/wire"
)

type doctorCall struct{ Host, Cwd string }

func (doctorCall) Kind() wire.Kind { return kindDoctor }

// A Diagnosis is what doctor found on the way to Host.
type Diagnosis struct {
	Host   string
	Checks []wire.Check
}

// Doctor examines the checkout around cwd, the link and the runner, which it installs if need be.
func (d *Door) Doctor(ctx context.Context, host, cwd string) (Diagnosis, error) {
	return call[Diagnosis](ctx, d, doctorCall{host, cwd})
}

func (d *Diagnosis) add(name string, verdict wire.Verdict, detail, remedy string) {
	if verdict == wire.OK {
		remedy = ""
	}
	d.Checks = append(d.Checks, wire.Check{Name: name, Verdict: verdict, Detail: detail, Remedy: remedy})
}

func unless(trouble bool, verdict wire.Verdict) wire.Verdict {
	if trouble {
		return verdict
	}
	return wire.OK
}

func (s *server) doctor(ctx context.Context, call doctorCall) (d Diagnosis, err error) {
	s.checkCheckout(ctx, &d, call.Cwd)
	if d.Host, err = s.host(call.Host); err != nil {
		d.add("host", wire.Failed, contract.AsRefusal(err, "").Detail, "ck-motor doctor --host USER@HOST")
		return d, nil
	}
	report, err := s.client.Report(ctx, d.Host, "", wire.ReportQuery{Checks: true})
	if failure, ok := errors.AsType[*link.Error](err); ok {
		d.add(string(failure.Stage), wire.Failed, strings.TrimSpace(strings.TrimSuffix(failure.Detail, failure.Remedy)),
			cmp.Or(failure.Remedy, "tail "+shell.Quote(s.Place.LogPath())))
		return d, nil
	} else if err != nil {
		d.add("runner", wire.Failed, err.Error(), "tail "+shell.Quote(s.Place.LogPath()))
		return d, nil
	}
	if _, pool := config.PoolName(d.Host); pool {
		d.Checks = append(d.Checks, report.Checks...)
		return d, nil
	}
	if d.Host != link.Local {
		d.add("ssh", wire.OK, "signed in to "+d.Host, "")
		d.add("host key", wire.OK, "ssh accepts it", "")
	}
	d.checkRunner(report)
	s.checkTimes(ctx, &d)
	return d, nil
}

func (s *server) checkCheckout(ctx context.Context, d *Diagnosis, cwd string) {
	spec, err := s.locate(ctx, &client.Request{Cwd: cwd})
	switch {
	case spec.Paths.Key == "":
		d.add("checkout", wire.Warning, contract.AsRefusal(err, "").Detail, "cd into a checkout where git status works, to have it examined too")
	case err != nil:
		d.add("checkout", wire.Failed, err.Error(), "${EDITOR:-vi} "+shell.Quote(filepath.Join(spec.Paths.Key, config.ProjectFile)))
	default:
		d.add("checkout", wire.OK, spec.Key, "")
		for _, check := range s.client.Snapshots().Diagnose(ctx, spec) {
			if check.Verdict == wire.Failed {
				check.Remedy = cmp.Or(check.Remedy, shell.Join("git", "-C", spec.Key, "status"))
			}
			d.Checks = append(d.Checks, check)
		}
	}
}

// there gives the command that runs source on the host.
func (d *Diagnosis) there(source string) string {
	if d.Host == link.Local {
		return source
	}
	return shell.Join("ssh", "-t", d.Host, source)
}

func (d *Diagnosis) checkRunner(report wire.Report) {
	d.add("runner build", wire.OK, fmt.Sprintf("%s on %s/%s, %d vCPUs, %s of memory",
		report.Version, report.OS, report.Arch, report.VCPUs, config.Size(report.Memory)), "")
	if report.Draining {
		d.add("admission", wire.Failed, "the runner is draining, and refuses new jobs", shell.Join("ck-motor", "resume", "--host", d.Host))
	}
	d.Checks = append(d.Checks, report.Checks...)

	remedy := d.there("du -sh ~/.local/share/ck-motor/runner/*/*; df -h ~")
	if report.Disk.FreeBytes == nil {
		d.add("disk", wire.Warning, "the runner cannot tell how much is free", remedy)
		return
	}
	free, floor := config.Size(*report.Disk.FreeBytes), config.Size(report.Disk.FloorBytes)
	d.add("disk", unless(free < floor, wire.Failed), fmt.Sprintf("%s free; jobs are refused below %s", free, floor), remedy)
}

// checkTimes takes the best of a few exchanges, which says most about both the link and the clock.
func (s *server) checkTimes(ctx context.Context, d *Diagnosis) {
	const exchanges, slowLink, badSkew = 3, 300 * time.Millisecond, time.Minute
	var best, skew time.Duration
	for i := range exchanges {
		began := time.Now()
		report, err := s.client.Report(ctx, d.Host, "", wire.ReportQuery{})
		if err != nil {
			d.add("round trip", wire.Failed, err.Error(), d.there("true"))
			return
		}
		if took := time.Since(began); i == 0 || took < best {
			best, skew = took, time.UnixMilli(int64(report.NowMS)).Sub(fault.Now().Add(-took/2))
		}
	}
	clock := "within a second of this machine's"
	if skew.Abs() > time.Second {
		clock = fmt.Sprintf("%s off this machine's", skew.Abs().Round(time.Second))
	}
	if skew.Abs() > badSkew {
		clock += "; motor copes, but certificates and tests that read the time may not"
	}
	d.add("clock", unless(skew.Abs() > badSkew, wire.Warning), clock, d.there("sudo timedatectl set-ntp true"))
	d.add("round trip", unless(best > slowLink, wire.Warning),
		fmt.Sprintf("%.1f ms, which every run pays once", best.Seconds()*1000), shell.Join("ssh", "-G", d.Host)+" | grep -i '^proxy'")
}
