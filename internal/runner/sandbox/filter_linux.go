package sandbox

import (
	"runtime"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"
)

// abi is the numbers of the filtered calls in one of the ways that a process can enter the kernel.
type abi struct {
	arch                       uint32
	prlimit, socket            uint32
	addKey, requestKey, keyctl uint32
	// socketcall, where there is one, hides a socket's family from the filter.
	socketcall uint32
}

func abis() []abi {
	native := abi{
		prlimit: unix.SYS_PRLIMIT64, socket: unix.SYS_SOCKET,
		addKey: unix.SYS_ADD_KEY, requestKey: unix.SYS_REQUEST_KEY, keyctl: unix.SYS_KEYCTL,
	}
	if runtime.GOARCH == "arm64" {
		native.arch = unix.AUDIT_ARCH_AARCH64
		return []abi{native, {arch: unix.AUDIT_ARCH_ARM, prlimit: 369, socket: 281, addKey: 309, requestKey: 310, keyctl: 311}}
	}
	native.arch = unix.AUDIT_ARCH_X86_64
	return []abi{native, {arch: unix.AUDIT_ARCH_I386, prlimit: 340, socket: 359, addKey: 286, requestKey: 287, keyctl: 288, socketcall: 102}}
}

type program []unix.SockFilter

// The fields of struct seccomp_data, on a little-endian machine.
const (
	callNumber    = 0
	callArch      = 4
	firstArgument = 16
)

func load(field uint32) program {
	return program{{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: field}}
}

func verdict(action uint32) program { return program{{Code: unix.BPF_RET | unix.BPF_K, K: action}} }

func refuse(errno unix.Errno) program { return verdict(unix.SECCOMP_RET_ERRNO | uint32(errno)) }

// when runs body, which must end in a verdict, if the loaded value compares so with k.
func when(comparison uint16, k uint32, body ...program) program {
	all := slices.Concat(body...)
	return append(program{{Code: unix.BPF_JMP | comparison | unix.BPF_K, K: k, Jf: uint8(len(all))}}, all...)
}

// filter closes the few ways out that namespaces leave open:
//   - the kernel's keyrings, which hold the account's tickets and keys;
//   - the limits of the supervisor's threads, which any process of the same user may lower;
//   - vsock, which reaches the hypervisor from any network namespace, and in a virtual machine also the calls
//     that could make such a socket unseen.
func filter(lastThread uint32, hypervisor bool) program {
	const x32, socketcallSocket = 0x40000000, 1
	allow, absent := verdict(unix.SECCOMP_RET_ALLOW), refuse(unix.ENOSYS)
	p := load(callArch)
	for _, a := range abis() {
		rules := []program{
			load(callNumber),
			when(unix.BPF_JEQ, a.addKey, absent),
			when(unix.BPF_JEQ, a.requestKey, absent),
			when(unix.BPF_JEQ, a.keyctl, absent),
			when(unix.BPF_JGE, x32, absent),
			when(unix.BPF_JEQ, a.prlimit,
				load(firstArgument), when(unix.BPF_JEQ, 0, allow), when(unix.BPF_JGT, lastThread, allow), refuse(unix.EPERM)),
			when(unix.BPF_JEQ, a.socket,
				load(firstArgument), when(unix.BPF_JEQ, unix.AF_VSOCK, refuse(unix.EAFNOSUPPORT)), allow),
		}
		if hypervisor {
			rules = append(rules, when(unix.BPF_JEQ, unix.SYS_IO_URING_SETUP, absent))
		}
		if hypervisor && a.socketcall != 0 {
			rules = append(rules, when(unix.BPF_JEQ, a.socketcall, load(firstArgument), when(unix.BPF_JEQ, socketcallSocket, absent), allow))
		}
		p = append(p, when(unix.BPF_JEQ, a.arch, append(rules, allow)...)...)
	}
	return append(p, absent...)
}

// installFilter applies p to the calling thread and all that it starts.
func installFilter(p program) error {
	// Without SPEC_ALLOW, kernels before 5.16 slow down every filtered process.
	_, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_SPEC_ALLOW,
		uintptr(unsafe.Pointer(&unix.SockFprog{Len: uint16(len(p)), Filter: &p[0]})))
	if errno != 0 {
		return errno
	}
	return nil
}
