package git

import "io/fs"

// Stat is what an index records of a file to tell that it has not changed,
// each number cut to 32 bits. The zero value makes git compare content.
type Stat struct {
	ChangeSec, ChangeNano uint32
	ModifySec, ModifyNano uint32
	Inode, Size           uint32
}

// StatOf is the Stat that git would record for a file.
func StatOf(info fs.FileInfo) Stat {
	s := systemStat(info)
	s.ModifySec, s.ModifyNano = uint32(info.ModTime().Unix()), uint32(info.ModTime().Nanosecond())
	s.Size = uint32(info.Size())
	return s
}
