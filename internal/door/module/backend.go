package module

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"sync"
	"time"

	"github.com/cortexkit/ck-motor/internal/client"
	"github.com/cortexkit/ck-motor/internal/client/credential"
	"github.com/cortexkit/ck-motor/internal/client/link"
	"github.com/cortexkit/ck-motor/internal/client/state"
	"github.com/cortexkit/ck-motor/internal/config"
	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/door/module/subc"
)

// A busy lease is tried again after these pauses, doubling.
const (
	firstLeaseRetry = 100 * time.Millisecond
	lastLeaseRetry  = 5 * time.Second
)

const notInitialized = "module_not_initialized"

// backend is the client and its identity. They open in the background, so that
// the daemon is answered meanwhile.
type backend struct {
	vault    *vaultRoute
	identity *credential.Identity // nil if the config overrides it or there is no storage
	log      *slog.Logger

	life    context.Context
	stop    context.CancelFunc
	opening sync.WaitGroup
	// tried is closed when the first attempt to open has ended.
	tried chan struct{}

	mu     sync.Mutex
	client *client.Client
	// trouble is why client is nil: a code, then any details.
	trouble string
}

// startBackend fails only for a root that cannot hold the agent's sockets. Any
// other trouble shows in health.
func startBackend(descriptor json.RawMessage, cfg *config.Client, vault *vaultRoute, log *slog.Logger) (*backend, error) {
	root, err := storageRoot(descriptor, cfg.RunnerInstance)
	if unfit := credential.CheckRoot(root); unfit != nil && cfg.SSHConfigOverride == "" {
		return nil, unfit
	}
	b := &backend{vault: vault, log: log, tried: make(chan struct{}), trouble: notInitialized}
	b.life, b.stop = context.WithCancel(context.Background())
	if err != nil {
		b.settle(nil, "invalid_storage_descriptor: "+err.Error())
		return b, nil
	}
	options := client.Options{
		Root: root, Config: func() *config.Client { return cfg }, Log: log,
		Route: func(_ string, platform contract.Platform) (link.Target, error) { return target(cfg, platform) },
		SSH:   credential.Override(cfg.SSHConfigOverride),
	}
	if cfg.SSHConfigOverride == "" {
		b.identity = credential.New(credential.Options{Root: root, Vault: vault, Log: log})
		options.SSH, options.Precheck = b.identity, b.identity.Check
	}
	b.opening.Go(func() { b.open(options) })
	return b, nil
}

// storageRoot is a sibling of the descriptor's database, which is never opened.
func storageRoot(descriptor json.RawMessage, instance string) (string, error) {
	if descriptor == nil || string(descriptor) == "null" {
		return filepath.Join(config.DataHome(), "cortexkit", contract.ModuleID, instance), nil
	}
	var storage subc.StorageDescriptor
	switch err := json.Unmarshal(descriptor, &storage); {
	case err != nil:
		return "", err
	case storage.Backend.Kind != "sqlite":
		return "", fmt.Errorf(`the backend is %q; give the daemon "storage": {"backend": "sqlite"}`, storage.Backend.Kind)
	case !filepath.IsAbs(storage.Backend.Path):
		return "", fmt.Errorf("the path %q is not absolute", storage.Backend.Path)
	}
	return storage.Backend.Path + ".ck-motor", nil
}

// platformOf checks the platform that a caller asked for, if any.
func platformOf(cfg *config.Client, asked *contract.Platform) (contract.Platform, error) {
	var detail string
	switch {
	case asked == nil:
		return contract.Linux, nil
	case *asked == contract.Linux, *asked == contract.Windows && cfg.WindowsRunnerInstance != "":
		return *asked, nil
	case *asked == contract.Windows:
		detail = "requested platform windows is not configured"
	default:
		detail = fmt.Sprintf("requested platform %.64q is unknown; ask for linux or windows", *asked)
	}
	return "", &contract.Refusal{Reason: contract.PlatformUnsupported, Detail: detail}
}

// target returns the runner instance for a platform. Both are behind one alias,
// unless Linux jobs go to a pool.
func target(cfg *config.Client, platform contract.Platform) (link.Target, error) {
	if platform == "" || platform == contract.Linux {
		if cfg.RunnerPool != "" {
			return link.Target{Host: "pool:" + cfg.RunnerPool, Instance: cfg.RunnerInstance}, nil
		}
		return link.Target{Host: credential.Alias, Instance: cfg.RunnerInstance}, nil
	}
	_, err := platformOf(cfg, &platform)
	return link.Target{Host: credential.Alias, Instance: cfg.WindowsRunnerInstance, StateRoot: cfg.WindowsRunnerStateRoot}, err
}

func (b *backend) open(options client.Options) {
	for pause := firstLeaseRetry; ; pause = min(2*pause, lastLeaseRetry) {
		opened, err := client.Open(options)
		switch {
		case err == nil:
			if b.identity != nil {
				b.identity.Start()
			}
			b.settle(opened, "")
			return
		case !errors.Is(err, state.ErrLeaseBusy):
			b.settle(nil, "storage_open_failed: "+err.Error())
			return
		}
		b.settle(nil, "storage_lease_busy: "+err.Error())
		select {
		case <-time.After(pause):
		case <-b.life.Done():
			return
		}
	}
}

func (b *backend) settle(opened *client.Client, trouble string) {
	b.mu.Lock()
	before := b.trouble
	b.client, b.trouble = opened, trouble
	b.mu.Unlock()
	if before == notInitialized {
		close(b.tried)
	}
	if trouble != "" && trouble != before {
		b.log.Error("storage is not open", "cause", trouble)
	}
}

func (b *backend) current() (*client.Client, string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.client, b.trouble
}

// await returns the client. A request that comes right after registration
// waits for the first attempt to open it.
func (b *backend) await(ctx context.Context) (*client.Client, error) {
	select {
	case <-b.tried:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	opened, trouble := b.current()
	if opened == nil {
		return nil, errors.New("ck-motor unavailable: " + trouble)
	}
	return opened, nil
}

// fault says why no job can run now, beginning with a code, or is empty. It
// answers from memory.
func (b *backend) fault() string {
	if _, trouble := b.current(); trouble != "" || b.identity == nil {
		return trouble
	}
	switch fault, started := b.identity.Health(); {
	case !started:
		return notInitialized
	case fault != nil:
		return fault.String()
	default:
		return ""
	}
}

// close ends the links, then the control master, then the agent and its
// directory. No call may be in progress.
func (b *backend) close() error {
	b.stop()
	b.opening.Wait()
	var errs []error
	if opened, _ := b.current(); opened != nil {
		errs = append(errs, opened.Close())
	}
	if b.identity != nil {
		errs = append(errs, b.identity.Close())
	}
	b.vault.close()
	return errors.Join(errs...)
}
