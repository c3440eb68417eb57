package git

// PackIndexSignature starts a pack's index of version 2. See gitformat-pack(5).
const PackIndexSignature = "\xfftOc\x00\x00\x00\x02"

// PackIndexFanout returns where a pack's index counts the objects whose ID starts with at most the given byte.
func PackIndexFanout(first byte) int64 { return int64(len(PackIndexSignature)) + 4*int64(first) }

// PackIndex is where the tables of a pack's index start. Each has an entry for every object, in the order of their IDs,
// but for FarOffsets, which has only the 64-bit ones. Two checksums follow it.
type PackIndex struct{ IDs, CRCs, Offsets, FarOffsets int64 }

// PackIndexOf returns the layout for so many objects with IDs of the given size.
func PackIndexOf(count int64, idSize int) PackIndex {
	ids := PackIndexFanout(0xff) + 4
	crcs := ids + count*int64(idSize)
	return PackIndex{IDs: ids, CRCs: crcs, Offsets: crcs + 4*count, FarOffsets: crcs + 8*count}
}
