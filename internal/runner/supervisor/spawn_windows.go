package supervisor

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"unicode/utf16"
	"unsafe"

	"golang.org/x/sys/windows"

	"github.com/cortexkit/ck-motor/internal/wire"
)

const (
	// attributeJobList is PROC_THREAD_ATTRIBUTE_JOB_LIST.
	attributeJobList = 0x0002000D
	// maxDirectory is the longest current directory that a new process can have.
	maxDirectory = 258
	pipeSize     = 256 << 10
)

// spawn starts the shell inside the Job Object. Package os cannot: it could only add a process that already exists,
// which a supervisor that died in between would leave behind.
func (b *box) spawn(l launch) (s streams, err error) {
	if len(utf16.Encode([]rune(l.Dir))) > maxDirectory {
		return s, fmt.Errorf("Windows cannot start a program in %s, which is longer than %d characters; run from further up", l.Dir, maxDirectory)
	}
	line, err := commandLine(l)
	if err != nil {
		return s, err
	}
	attributes, err := windows.NewProcThreadAttributeList(2)
	if err != nil {
		return s, err
	}
	defer attributes.Delete()
	if err := attributes.Update(attributeJobList, unsafe.Pointer(&b.job), unsafe.Sizeof(b.job)); err != nil {
		return s, err
	}
	startup := windows.StartupInfoEx{ProcThreadAttributeList: attributes.List()}
	startup.Cb, startup.Flags = uint32(unsafe.Sizeof(startup)), windows.STARTF_USESTDHANDLES
	flags := uint32(windows.EXTENDED_STARTUPINFO_PRESENT | windows.CREATE_UNICODE_ENVIRONMENT)

	s, theirs, err := openStreams(l)
	defer func() {
		for _, handle := range theirs {
			_ = windows.CloseHandle(handle)
		}
	}()
	if err != nil {
		return s, err
	}
	if l.TTY != nil {
		if err = windows.CreatePseudoConsole(consoleSize(*l.TTY), theirs[0], theirs[1], 0, &b.console); err == nil {
			// This attribute is the handle itself, not its address.
			value := *(*unsafe.Pointer)(unsafe.Pointer(&b.console))
			err = attributes.Update(windows.PROC_THREAD_ATTRIBUTE_PSEUDOCONSOLE, value, unsafe.Sizeof(b.console))
		}
	} else {
		// A group of its own can be sent Ctrl-Break.
		flags |= windows.CREATE_NEW_PROCESS_GROUP
		startup.StdInput, startup.StdOutput, startup.StdErr = theirs[0], theirs[1], theirs[2]
		for _, handle := range theirs {
			err = errors.Join(err, windows.SetHandleInformation(handle, windows.HANDLE_FLAG_INHERIT, windows.HANDLE_FLAG_INHERIT))
		}
		list := unsafe.Pointer(unsafe.SliceData(theirs))
		err = errors.Join(err, attributes.Update(windows.PROC_THREAD_ATTRIBUTE_HANDLE_LIST, list, uintptr(len(theirs))*unsafe.Sizeof(theirs[0])))
	}
	if err != nil {
		return s, err
	}
	// Start has refused any NUL in these.
	err = windows.CreateProcess(windows.StringToUTF16Ptr(l.Shell), windows.StringToUTF16Ptr(line), nil, nil, l.TTY == nil, flags,
		unsafe.SliceData(environmentBlock(l.Env)), windows.StringToUTF16Ptr(l.Dir), &startup.StartupInfo, &b.shell)
	if err != nil {
		return s, fmt.Errorf("%s in %s: %w", l.Shell, l.Dir, err)
	}
	_ = windows.CloseHandle(b.shell.Thread)
	return s, nil
}

// openStreams returns our ends of the job's standard files, and the job's ends in their order. With a terminal there
// is no stderr.
func openStreams(l launch) (s streams, theirs []windows.Handle, err error) {
	var ours []*os.File
	count := 3
	if l.TTY != nil {
		count = 2
	}
	for i := range count {
		var read, write windows.Handle
		if err := windows.CreatePipe(&read, &write, nil, pipeSize); err != nil {
			return s, theirs, err
		}
		our, their := read, write
		if i == 0 {
			our, their = write, read
		}
		ours, theirs = append(ours, os.NewFile(uintptr(our), "job")), append(theirs, their)
	}
	s.stdout = ours[1]
	if l.TTY == nil {
		s.stderr = ours[2]
	}
	if l.TTY == nil && !l.Stdin {
		return s, theirs, ours[0].Close()
	}
	s.stdin = ours[0]
	if l.TTY != nil {
		s.stdin = keyboard{ours[0]}
	}
	return s, theirs, nil
}

// keyboard is a terminal's input. Closing that pipe would close the terminal, so the end of input is typed instead.
type keyboard struct{ *os.File }

func (k keyboard) Close() error {
	_, err := k.WriteString("\x1a\r")
	return err
}

func consoleSize(w wire.Window) windows.Coord {
	return windows.Coord{X: int16(cmp.Or(w.Cols, 80)), Y: int16(cmp.Or(w.Rows, 24))}
}

// environmentBlock keeps the last pair for each name, whatever its case, and sorts them as Windows requires.
func environmentBlock(env []string) []uint16 {
	pairs := map[string]string{}
	for _, pair := range env {
		name, _, _ := strings.Cut(pair, "=")
		pairs[strings.ToUpper(name)] = pair
	}
	var block strings.Builder
	for _, name := range slices.Sorted(maps.Keys(pairs)) {
		block.WriteString(pairs[name] + "\x00")
	}
	return utf16.Encode([]rune(block.String() + "\x00"))
}
