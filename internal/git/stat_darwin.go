package git

import (
	"io/fs"
	"syscall"
)

func systemStat(info fs.FileInfo) Stat {
	s := info.Sys().(*syscall.Stat_t)
	return Stat{ChangeSec: uint32(s.Ctimespec.Sec), ChangeNano: uint32(s.Ctimespec.Nsec), Inode: uint32(s.Ino)}
}
