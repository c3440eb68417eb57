package cli

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"os"
	"time"

	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/door/service"
)

// A resultRecord is the content of --result-file: the terminal record, and what only this side knows.
type resultRecord struct {
	contract.Terminal
	ExitStatus int              `json:"exit_status"`
	Message    string           `json:"message,omitempty"`
	Host       string           `json:"host,omitempty"`
	RunnerOS   string           `json:"runner_os,omitempty"`
	RunnerArch string           `json:"runner_arch,omitempty"`
	BytesSent  int64            `json:"bytes_sent"`
	PhasesMS   phases           `json:"phases_ms"`
	Returned   *service.Fetched `json:"returned,omitempty"`
}

type phases struct {
	Connect  float64 `json:"connect"`
	Snapshot float64 `json:"snapshot"`
	Upload   float64 `json:"upload"`
	Queue    float64 `json:"queue"`
	Setup    float64 `json:"setup"`
	Run      float64 `json:"run"`
	Total    float64 `json:"total"`
}

// checkResultFile proves that the file can be written before any job is submitted. It leaves no file
// behind, which would be sent with the checkout, and no earlier record, which could be taken for this job's.
func checkResultFile(path string) (string, error) {
	if path == "" || standardStream(path) != nil {
		return path, nil
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err == nil {
		err = errors.Join(file.Close(), os.Remove(path))
	} else if stat, statErr := os.Stat(path); statErr == nil && (stat.IsDir() || stat.Mode().IsRegular()) {
		err = os.Truncate(path, 0)
	} else if errors.Is(err, os.ErrExist) {
		err = nil // Opening a pipe to try it would end its reader.
	}
	if err != nil {
		return "", endf(exitUsage, "cannot write the result file: %v", err)
	}
	return path, nil
}

// standardStream gives the stream that path names, or nil. Opening it afresh would overwrite a file behind it.
func standardStream(path string) *os.File {
	switch path {
	case "/dev/stdout", "/dev/fd/1":
		return os.Stdout
	case "/dev/stderr", "/dev/fd/2":
		return os.Stderr
	}
	return nil
}

// record writes the result file, if one is wanted, however the job ended. It returns end:
// the command's status stays true even if the file cannot be written.
func (s *session) record(f *follower, end ending) ending {
	if s.resultFile == "" {
		return end
	}
	var line bytes.Buffer
	err := writeJSON(&line, f.resultRecord(end))
	if stream := standardStream(s.resultFile); err == nil && stream != nil {
		_, err = line.WriteTo(stream)
	} else if err == nil {
		err = os.WriteFile(s.resultFile, line.Bytes(), 0o666)
	}
	if err != nil {
		s.console.warn("cannot write the result file: " + err.Error())
	}
	return end
}

func (f *follower) resultRecord(end ending) resultRecord {
	record := resultRecord{ExitStatus: end.status, Message: end.line, Returned: f.returned, PhasesMS: phases{Total: milliseconds(time.Since(f.began))}}
	if f.jobID() != "" {
		record.Host = f.job.Host
	}
	r := f.result.Load()
	if r == nil {
		record.Terminal = missingTerminal(f.jobID(), end)
		return record
	}
	record.Terminal, record.RunnerOS, record.RunnerArch, record.BytesSent = r.Terminal, r.RunnerOS, r.RunnerArch, r.BytesSent
	p := &record.PhasesMS
	p.Connect, p.Snapshot, p.Upload, p.Setup = milliseconds(r.Connect), milliseconds(r.Snapshot), milliseconds(r.Upload), milliseconds(r.Setup)
	p.Queue, p.Run = float64(r.Terminal.QueueWaitMS), float64(r.Terminal.WallMS)
	return record
}

// missingTerminal stands in for a record that never came.
func missingTerminal(jobID string, end ending) contract.Terminal {
	switch {
	case end.refusal != nil:
		return end.refusal.Terminal(jobID)
	case end.status == exitCancelled:
		return contract.NotRun(jobID, contract.Cancelled)
	}
	return contract.Terminal{JobID: jobID, Outcome: contract.Outcome{Type: contract.OutcomeUnknown}}
}

func milliseconds(d time.Duration) float64 { return float64(d.Microseconds()) / 1000 }

// writeJSON writes one line.
func writeJSON(to io.Writer, value any) error {
	encoder := json.NewEncoder(to)
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}
