// Probes for sonde, in C and C++. Link with `pkg-config --libs sonde-probe`, and record with
// `sonde record --probes`. Nothing needs initialising, and -DSONDE_DISABLE removes them all.
//
//     SONDE_TXN_BEGIN(request);                   a transaction begins; they nest
//     SONDE_PROBE(parsed);                        a step of the innermost open transaction
//     SONDE_PROBE_DATA(parsed, a, b);             the same, with two 64-bit numbers
//     token = SONDE_TXN_SUSPEND(queued);          it leaves this thread
//     token = SONDE_TXN_FORK(spawned);            it can be resumed, and also goes on here
//     SONDE_TXN_RESUME(dequeued, token);          on any thread, any number of times
//     SONDE_TXN_END(replied);
//     SONDE_SCOPE(decode);                        times the rest of the block, like a call
//     SONDE_SIZE(decode, n);                      the input size of that open scope
//
// SONDE_TXN_BEGIN_DATA and SONDE_TXN_END_DATA also take two numbers. Names are bare identifiers.
// Arguments are evaluated only while the probe is on.
//
// On x86-64, a probe that is off is one NOP. With -DSONDE_BRANCH, and on aarch64, it is a load and
// a branch, and code is never changed. On other systems, probes are removed.
//
// SPDX-License-Identifier: MIT
#ifndef SONDE_PROBE_H
#define SONDE_PROBE_H

#include <stdint.h>

// 0 while the probe that made it was off. It is good in any process of one recording.
typedef uint64_t sonde_txn_token;

#define SONDE_PROBE(name) SONDE_HIT_(#name, "0")
#define SONDE_PROBE_DATA(name, a, b) SONDE_HIT_WITH_(#name, "0", "1", a, b)
#define SONDE_TXN_BEGIN(name) SONDE_HIT_(#name, "1")
#define SONDE_TXN_BEGIN_DATA(name, a, b) SONDE_HIT_WITH_(#name, "1", "1", a, b)
#define SONDE_TXN_END(name) SONDE_HIT_(#name, "2")
#define SONDE_TXN_END_DATA(name, a, b) SONDE_HIT_WITH_(#name, "2", "1", a, b)
#define SONDE_TXN_SUSPEND(name) SONDE_TOKEN_(#name, "3")
#define SONDE_TXN_RESUME(name, token) SONDE_HIT_WITH_(#name, "4", "1", token, 0)
#define SONDE_TXN_FORK(name) SONDE_TOKEN_(#name, "5")
#define SONDE_SCOPE(name) SONDE_SCOPE_(#name, SONDE_JOIN_(sonde_scope_##name##_, __LINE__))
#define SONDE_SIZE(name, size) SONDE_HIT_WITH_(#name, "7", "1", size, 0)

// The rest is not for use by name.

#define SONDE_HIT_(name, role) SONDE_HIT_WITH_(name, role, "0", 0, 0)
#define SONDE_JOIN_(left, right) SONDE_PASTE_(left, right)
#define SONDE_PASTE_(left, right) left##right

#if defined(SONDE_DISABLE) || !defined(__linux__) || !defined(__GNUC__) || !defined(__LP64__) || \
    !(defined(__x86_64__) || defined(__aarch64__))

static inline sonde_txn_token sonde_no_token_(void)
{
    return 0;
}

#define SONDE_HIT_WITH_(name, role, has_data, a, b) \
    do {                                            \
        if (0) {                                    \
            (void)(a);                              \
            (void)(b);                              \
        }                                           \
    } while (0)
#define SONDE_TOKEN_(name, role) sonde_no_token_()
#define SONDE_SCOPE_(name, variable) (void)0

#else

#pragma GCC system_header

#ifdef __cplusplus
#define SONDE_NUMBER_(value) uint64_t(value)
extern "C" {
#else
#define SONDE_NUMBER_(value) ((uint64_t)(value))
#endif

// The binary interface: these four symbols, the entries of the section "sonde_probes", and the
// notes of ".note.sonde". docs/probes.md describes them. They are only ever added to.
struct sonde_site;

#pragma GCC visibility push(default)
// What it points to is 0 while no recorder is there.
extern const uint32_t *sonde_probe_gate;
#if defined(__has_attribute) && !defined(__clang__)
#if __has_attribute(noplt)
__attribute__((__noplt__))
#endif
#endif
uint64_t
sonde_probe_hit(struct sonde_site *site, uint64_t a, uint64_t b) __attribute__((__nothrow__));
void sonde_probe_load(char *sites, char *end) __attribute__((__nothrow__));
void sonde_probe_unload(char *sites) __attribute__((__nothrow__));
#pragma GCC visibility pop

extern char __start_sonde_probes[] __attribute__((__weak__, __visibility__("hidden")));
extern char __stop_sonde_probes[] __attribute__((__weak__, __visibility__("hidden")));

#ifdef __cplusplus
}
#endif

// Each file does this for its whole program or library, around the other constructors.
__attribute__((__constructor__(101))) static void sonde_load_(void)
{
    sonde_probe_load(__start_sonde_probes, __stop_sonde_probes);
}

__attribute__((__destructor__(101))) static void sonde_unload_(void)
{
    sonde_probe_unload(__start_sonde_probes);
}

#define SONDE_QUOTE_(text) SONDE_QUOTE_AS_IS_(text)
#define SONDE_QUOTE_AS_IS_(text) #text

// Entries are made in assembly, since a static variable is forbidden in a C inline function and
// cannot be given a section in a C++ one. "?" drops an entry with its copy of an inline function.
// clang-format off
#define SONDE_NAME_(name)                                   \
    ".pushsection .rodata.str1.1,\"aMS\",%%progbits,1\n"    \
    "992: .asciz \"" name "\"\n"                            \
    ".popsection\n"
#define SONDE_ENTRY_(name_address, bytes, word)             \
    ".pushsection sonde_probes,\"aw?\",%%progbits\n"        \
    ".balign 8\n"                                           \
    "993: .long " name_address " - .\n"                     \
    ".byte 1, " bytes "\n"                                  \
    ".quad " word "\n"                                      \
    ".popsection\n"
// With no operands, so that a file's name may have any character.
#define SONDE_NOTE_(name, role, has_data)                   \
    "994:\n"                                                \
    ".pushsection .note.sonde,\"?\",%note\n"                \
    ".balign 4\n"                                           \
    ".long 6, 996f - 995f, 1\n"                             \
    ".asciz \"sonde\"\n"                                    \
    ".balign 4\n"                                           \
    "995: .8byte 994b\n"                                    \
    ".long " SONDE_QUOTE_(__LINE__) "\n"                    \
    ".byte " role ", " has_data ", " SONDE_FORM_ ", 0\n"    \
    ".asciz \"" name "\"\n"                                 \
    ".asciz " SONDE_QUOTE_(__FILE__) "\n"                   \
    "996: .balign 4\n"                                      \
    ".popsection\n"

#ifdef __x86_64__
#define SONDE_ADDRESS_ "{lea 993b(%%rip), %0|lea %0, [rip + 993b]}"
#else
#define SONDE_ADDRESS_ "adrp %0, 993b\n add %0, %0, :lo12:993b"
#endif

// The eight bytes are one NOP. With 0xc0 for their third, they are a NOP of three bytes and a jump.
// So one store switches a probe, and a thread that is anywhere in it has valid code ahead.
#define SONDE_NOP_(name_address, label)                     \
    ".byte 0x0f, 0x1f\n"                                    \
    "990: .byte 0x84, 0xe9\n"                               \
    ".long " label " - 991f\n"                              \
    "991:\n"                                                \
    SONDE_ENTRY_(name_address, "2, 0x84, 0xc0", "990b - 993b")
// clang-format on

#if defined(SONDE_BRANCH) || !defined(__x86_64__) || \
    (defined(__clang__) && (__clang_major__ < 11 || !defined(__OPTIMIZE__)))
#define SONDE_FORM_ "0"
#define SONDE_IS_ARMED_(name) 1
#elif defined(__clang__)
// Before version 17, clang refuses an `asm goto` beside a variable with a destructor.
__attribute__((__always_inline__)) static inline int sonde_is_armed_(const char *name)
{
    __asm__ goto(SONDE_NOP_("%c0", "%l[armed]") : : "i"(name) : : armed);
    return 0;
armed:
    return 1;
}
#define SONDE_FORM_ "1"
#define SONDE_IS_ARMED_(name) sonde_is_armed_(name)
#else
#define SONDE_FORM_ "1"
#define SONDE_IS_ARMED_(name)                                                 \
    __extension__({                                                           \
        __label__ sonde_armed_;                                               \
        int sonde_is_ = 0;                                                    \
        __asm__ goto(SONDE_NAME_(name) SONDE_NOP_("992b", "%l[sonde_armed_]") \
                     :                                                        \
                     :                                                        \
                     :                                                        \
                     : sonde_armed_);                                         \
        if (0) {                                                              \
        sonde_armed_:                                                         \
            sonde_is_ = 1;                                                    \
        }                                                                     \
        sonde_is_;                                                            \
    })
#endif

#define SONDE_IS_ON_(name)                                                                     \
    __builtin_expect(__builtin_expect(SONDE_IS_ARMED_(name), 0) &&                             \
                         __atomic_load_n(__atomic_load_n(&sonde_probe_gate, __ATOMIC_RELAXED), \
                                         __ATOMIC_RELAXED),                                    \
                     0)

#define SONDE_FIND_SITE_(site, name, role, has_data)                                           \
    __asm__ __volatile__(SONDE_NOTE_(name, role, has_data));                                   \
    __asm__ __volatile__(SONDE_NAME_(name) SONDE_ENTRY_("992b", "1, " role ", " has_data, "0") \
                             SONDE_ADDRESS_                                                    \
                         : "=r"(site))

#define SONDE_HIT_WITH_(name, role, has_data, a, b)                           \
    do {                                                                      \
        if (SONDE_IS_ON_(name)) {                                             \
            struct sonde_site *sonde_site_;                                   \
            SONDE_FIND_SITE_(sonde_site_, name, role, has_data);              \
            sonde_probe_hit(sonde_site_, SONDE_NUMBER_(a), SONDE_NUMBER_(b)); \
        }                                                                     \
    } while (0)

#define SONDE_TOKEN_(name, role)                               \
    __extension__({                                            \
        sonde_txn_token sonde_token_ = 0;                      \
        if (SONDE_IS_ON_(name)) {                              \
            struct sonde_site *sonde_site_;                    \
            SONDE_FIND_SITE_(sonde_site_, name, role, "0");    \
            sonde_token_ = sonde_probe_hit(sonde_site_, 0, 0); \
        }                                                      \
        sonde_token_;                                          \
    })

// A scope's end is recorded if its beginning was.
__attribute__((__always_inline__)) static inline void sonde_scope_end_(struct sonde_site **site)
{
    if (__builtin_expect(*site != 0, 0))
        sonde_probe_hit(*site, 1, 0);
}

#define SONDE_SCOPE_(name, variable)                                                         \
    struct sonde_site *variable __attribute__((__cleanup__(sonde_scope_end_), __unused__)) = \
        __extension__({                                                                      \
            struct sonde_site *sonde_site_ = 0;                                              \
            if (SONDE_IS_ON_(name)) {                                                        \
                SONDE_FIND_SITE_(sonde_site_, name, "6", "0");                               \
                sonde_probe_hit(sonde_site_, 0, 0);                                          \
            }                                                                                \
            sonde_site_;                                                                     \
        })

#endif
#endif
