package wire

import (
	"github.com/cespare/xxhash/v2"

	"github.com/cortexkit/ck-motor/internal/delta"
	"github.com/cortexkit/ck-motor/internal/tree"
	"github.com/cortexkit/ck-motor/internal/tree/ignore"
)

// The kinds of the messages that carry files.
//
// An upload is one or more rounds. In each the client sends an Offer, the listing of each root's changes, any batches,
// Recipes and history, and Sent. The runner goes on with the job, or asks for another round with a Need,
// which a GitNeed may come before.
// An Offer may also cut a round short, when the checkout has changed under the client.
const (
	KindOffer Kind = iota + 50
	KindListing
	KindBatch
	KindRecipe
	KindSent
	KindNeed
	KindSignature
	KindFetch
	KindKept
	KindPick
	KindBulk
)

// MaxRoots bounds a snapshot's checkouts: the workspace and its siblings.
const MaxRoots = 64

// Offer opens a round.
type Offer struct {
	// Roots is the workspace, then its siblings.
	Roots []RootOffer `cbor:"1,keyasint"`
	// ForceMismatch makes the runner's check of the tree fail, for callers that test their handling of that.
	ForceMismatch bool `cbor:"2,keyasint,omitempty"`
}

// RootOffer gives one checkout's tree as changes to a tree that the runner is believed to have.
type RootOffer struct {
	Path       string      `cbor:"1,keyasint"`
	Repository string      `cbor:"2,keyasint"`
	Format     tree.Format `cbor:"3,keyasint,omitempty"`
	Tree       tree.ID     `cbor:"4,keyasint"`
	// Base is nil if the client has no belief. Sketch then lets the runner describe a base in few bytes.
	Base   *tree.ID `cbor:"5,keyasint,omitempty"`
	Sketch []byte   `cbor:"6,keyasint,omitempty"`
	// Changes is the length of the listing that leads from Base to Tree.
	Changes int `cbor:"7,keyasint,omitempty"`
	// Layout is left out if the runner is believed to have one with this sum.
	LayoutSum uint64  `cbor:"8,keyasint"`
	Layout    *Layout `cbor:"9,keyasint,omitempty"`
}

// Layout is what a checkout has besides its tree. It seldom changes.
type Layout struct {
	Ignore    []ignore.Source
	EmptyDirs []string
}

// Sum tells layouts apart.
func (l *Layout) Sum() uint64 {
	data, _ := Marshal(l) // strings and booleans always encode
	return xxhash.Sum64(data)
}

// Recipe makes a large file out of ranges of blobs that were sent before it, in this upload or an earlier one.
type Recipe struct {
	Root    int
	ID      tree.ID
	Extents []Extent
}

// Bulk opens a further stream for a round's batches. Sent ends it, and the runner answers Done once they are stored.
type Bulk struct{ Roots []BulkRoot }

// BulkRoot repeats what a RootOffer says of its repository.
type BulkRoot struct {
	Repository string
	Format     tree.Format
}

// Sent ends the client's part of a round.
type Sent struct{}

// Need says what the runner lacks, for each root of the Offer. The roots' listings follow it, and then their Signatures.
type Need struct{ Roots []RootNeed }

// RootNeed is what the runner lacks of one root. The zero value is nothing.
type RootNeed struct {
	// Base is set if the runner does not have the offered base. It names a tree that the runner has, perhaps the empty
	// one, and the listing describes that. Otherwise the listing holds the files whose content is missing.
	Base *tree.ID
	// Bare says that the runner holds no content of this repository.
	Bare       bool
	Layout     bool
	Listing    int
	Signatures int
}

// Signature describes the runner's older version of a large file that it lacks, so that the client can send a delta.
type Signature struct {
	Path string
	Blob tree.ID
	delta.Signature
}

// Fetch asks for the files that were kept with an ended job. The runner answers with Kept and the client with Pick.
// The bytes of the picked files then come in frames of KindData, of which none spans two files.
type Fetch struct {
	JobID string
	// ReturnedOnly says that only files that match Job.Return will be picked.
	ReturnedOnly bool
}

// Kept lists the files that were kept with a job.
type Kept struct {
	// Workspace is the checkout's path on the caller's machine.
	Workspace string
	Format    tree.Format
	Files     []KeptFile
	// Ahead holds the bytes of some small files, by their index. They need no Pick, and so no second round trip.
	Ahead map[int][]byte `cbor:",omitempty"`
}

// KeptFile is a file as a job left it.
type KeptFile struct {
	_ struct{} `cbor:",toarray"`
	// Change has mode 0 if the job deleted the file.
	Change tree.Change
	// Was and WasMode describe the file in the snapshot, and are zero if it was not in it.
	Was     tree.ID
	WasMode tree.Mode
	// Ignored marks a file that no snapshot would hold, and Returned one that matches Job.Return.
	Ignored, Returned bool
	// Swept marks an ignored file that matches only because a glob takes a whole directory of sources.
	Swept bool
	// Lost says why the bytes were not kept. It is empty if they were.
	Lost string
}

// Pick chooses files by their index in Kept.
type Pick struct{ Files []int }

func (Offer) Kind() Kind     { return KindOffer }
func (Recipe) Kind() Kind    { return KindRecipe }
func (Sent) Kind() Kind      { return KindSent }
func (Need) Kind() Kind      { return KindNeed }
func (Signature) Kind() Kind { return KindSignature }
func (Fetch) Kind() Kind     { return KindFetch }
func (Kept) Kind() Kind      { return KindKept }
func (Pick) Kind() Kind      { return KindPick }
func (Bulk) Kind() Kind      { return KindBulk }
