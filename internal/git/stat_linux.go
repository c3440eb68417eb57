package git

import (
	"io/fs"
	"syscall"
)

func systemStat(info fs.FileInfo) Stat {
	s := info.Sys().(*syscall.Stat_t)
	return Stat{ChangeSec: uint32(s.Ctim.Sec), ChangeNano: uint32(s.Ctim.Nsec), Inode: uint32(s.Ino)}
}
