#include "page/bundle.h"

#ifdef PAGE_BUNDLE
#define EMBED(name, file)                                                              \
    __asm__(".pushsection .rodata\n.global " #name "\n.hidden " #name "\n" #name ":\n" \
            ".incbin \"" PAGE_BUNDLE "/" file "\"\n.byte 0\n.popsection")
#else
#define EMBED(name, file) const char name[] = ""
#endif

EMBED(page_script, "page.js");
EMBED(page_styles, "page.css");
EMBED(page_script_hash, "page.sha256");
