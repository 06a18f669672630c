/* Preloaded, this makes `cpuid` trap, and answers it without VNNI or bfloat16. If HIDES_AVX512 is
 * 1, AVX-512 goes too. */
#include <asm/prctl.h>
#include <cpuid.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#define EXTENDED_FEATURES 7

static long allow_cpuid(int allowed) { return syscall(SYS_arch_prctl, ARCH_SET_CPUID, allowed); }

static void answer_cpuid(int number, siginfo_t *fault, void *context) {
    static const unsigned char opcode[] = {0x0f, 0xa2};
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    if (fault->si_code != SI_KERNEL ||
        memcmp((void *)registers[REG_RIP], opcode, sizeof opcode) != 0) {
        (void)signal(number, SIG_DFL);
        return;
    }
    const unsigned leaf = (unsigned)registers[REG_RAX], subleaf = (unsigned)registers[REG_RCX];
    unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
    allow_cpuid(1);
    __cpuid_count(leaf, subleaf, eax, ebx, ecx, edx);
    allow_cpuid(0);
    if (leaf == EXTENDED_FEATURES && subleaf == 0) {
        if (HIDES_AVX512) {
            ebx &= ~(bit_AVX512F | bit_AVX512DQ | bit_AVX512CD | bit_AVX512BW | bit_AVX512VL |
                     bit_AVX512IFMA);
        }
        ecx &= ~(bit_AVX512VNNI | bit_AVX512VBMI | bit_AVX512VBMI2 | bit_AVX512BITALG |
                 bit_AVX512VPOPCNTDQ);
        edx = 0; /* AMX, and AVX-512's float16 */
    } else if (leaf == EXTENDED_FEATURES) {
        eax = ebx = ecx = edx = 0; /* AVX-VNNI, bfloat16 and what came after */
    }
    registers[REG_RAX] = eax;
    registers[REG_RBX] = ebx;
    registers[REG_RCX] = ecx;
    registers[REG_RDX] = edx;
    registers[REG_RIP] += sizeof opcode;
}

__attribute__((constructor)) static void trap_cpuid(void) {
    const struct sigaction action = {.sa_sigaction = answer_cpuid, .sa_flags = SA_SIGINFO};
    if (sigaction(SIGSEGV, &action, NULL) != 0 || allow_cpuid(0) != 0) {
        (void)fputs("this CPU cannot pose as an older one: /proc/cpuinfo has no cpuid_fault\n",
                    stderr);
        _exit(2);
    }
}
