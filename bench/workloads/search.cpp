// Cheap to write and costly to compile.
#include <regex>

int main(int count, char **words)
{
    return count == 3 && std::regex_search(words[2], std::regex(words[1])) ? 0 : 1;
}
