package broker

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"sync"
)

// Serve is the companion's side. It answers calls, each on a goroutine of its own, until in ends.
func Serve(ctx context.Context, in io.Reader, out io.Writer, answer func(context.Context, Call) (Reply, *Error)) error {
	if _, err := io.WriteString(out, greeting); err != nil {
		return err
	}
	var (
		answering sync.WaitGroup
		mu        sync.Mutex
		open      = map[uint64]context.CancelFunc{}
	)
	defer answering.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	requests, responses := json.NewDecoder(in), json.NewEncoder(out)
	for {
		var r request
		if err := requests.Decode(&r); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		mu.Lock()
		if r.Call != nil {
			ctx, withdraw := context.WithCancel(ctx)
			open[r.ID] = withdraw
			answering.Go(func() {
				defer withdraw()
				reply, failure := answer(ctx, *r.Call)
				mu.Lock()
				defer mu.Unlock()
				delete(open, r.ID)
				_ = responses.Encode(response{r.ID, reply, failure}) // If the client has gone, in ends too.
			})
		} else if withdraw := open[r.ID]; withdraw != nil {
			withdraw()
		}
		mu.Unlock()
	}
}
