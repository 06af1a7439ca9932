// The page's script and styles, as the build made them from web/. Both are "" without the page.
#pragma once

extern const char page_script[];
extern const char page_styles[];
// Base64 of the script's SHA-256, by which the page allows that script and no other.
extern const char page_script_hash[];
