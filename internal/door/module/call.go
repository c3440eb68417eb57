package module

import (
	"context"
	"fmt"

	"github.com/cortexkit/ck-motor/internal/client"
	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/door"
	"github.com/cortexkit/ck-motor/internal/door/module/subc"
)

// call is one request on an admitted route.
type call struct {
	*server
	route   *route
	request subc.Frame

	envelope contract.Envelope
	client   *client.Client
	// streaming is set once the request is known to be answered by a stream.
	streaming bool
}

// dispatch checks the envelope, then the operation, then the right to the job,
// and only then reads the params. It returns the reply of a unary operation.
func (c *call) dispatch(ctx context.Context) (reply []byte, err error) {
	if c.envelope, err = contract.DecodeEnvelope(c.request.Body); err != nil {
		return nil, fmt.Errorf("bad request: %w", err)
	}
	op := c.envelope.Op
	if !c.route.role.may(op) {
		return nil, notPermitted("%.128s for %s", op, c.route.principal)
	}
	if c.client, err = c.backend.await(ctx); err != nil {
		return nil, err
	}
	if c.route.role == roleDirect && op != contract.OpRun {
		if err := c.checkOwnership(); err != nil {
			return nil, err
		}
	}
	switch op {
	case contract.OpRun:
		return nil, stream(ctx, c, c.run)
	case contract.OpAttach:
		return nil, stream(ctx, c, c.attach)
	case contract.OpCancel:
		return unary(ctx, c, c.cancel)
	case contract.OpPrepare:
		return unary(ctx, c, c.prepare)
	case contract.OpDrop:
		return unary(ctx, c, c.drop)
	case contract.OpHealth:
		return unary(ctx, c, c.runnerHealth)
	}
	switch subject, err := params[statusSubject](c); {
	case err != nil:
		return nil, err
	case subject.JobID != nil:
		return unary(ctx, c, c.jobStatus)
	default:
		return unary(ctx, c, c.runnerStatus)
	}
}

// statusSubject tells the two kinds of exec.status apart.
type statusSubject struct {
	JobID *string `json:"job_id"`
}

// checkOwnership lets a direct caller reach a job that its route submitted or
// whose secret it holds. Every failure costs the same and says the same.
func (c *call) checkOwnership() error {
	jobID, named := c.envelope.NamedJob()
	if !named && c.envelope.Op == contract.OpStatus {
		return notPermitted("exec.status without a job_id for direct; a direct caller may check only its own jobs")
	}
	if c.client.CheckSecret(jobID, c.envelope.DirectSecret) || c.route.didSubmit(jobID) {
		return nil
	}
	return &subc.Error{Code: contract.CodeJobNotFound, Message: door.ErrNoSuchJob.Error()}
}

func params[Params any](c *call) (Params, error) {
	p, err := contract.Decode[Params](c.envelope.Params)
	if err != nil {
		err = fmt.Errorf("bad params for %s: %w", c.envelope.Op, err)
	}
	return p, err
}

func unary[Params, Reply any](ctx context.Context, c *call, handle func(context.Context, Params) (Reply, error)) ([]byte, error) {
	p, err := params[Params](c)
	if err != nil {
		return nil, err
	}
	reply, err := handle(ctx, p)
	if err != nil {
		return nil, err
	}
	return subc.Encode(reply), nil
}

func stream[Params any](ctx context.Context, c *call, handle func(context.Context, Params, *recordWriter) error) error {
	p, err := params[Params](c)
	if err != nil {
		return err
	}
	c.streaming = true
	return handle(ctx, p, &recordWriter{ctx: ctx, call: c})
}
